"""Our scheduler, with each request's first try failing as when its grammar compiles too slowly."""

from guardeval.models.local.private import scheduler


def make_scheduler(**arguments):
    real, tried = scheduler.make_final_output_scheduler(**arguments), set()
    add_request = real.add_request

    def add_and_fail_once(request):
        add_request(request)
        key = request.request_id[:32]
        if key not in tried:
            tried.add(key)
            real.grammar_compile_error_reqs.add(request.request_id)

    real.add_request = add_and_fail_once
    return real
