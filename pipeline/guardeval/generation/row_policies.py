"""Check that a guard is given the policy that each row's label rests on."""

from guardeval.benchmarks.shards import PreparedDataset
from guardeval.errors import GuardevalError
from guardeval.generation.job import Job
from guardeval.guards.guard import POLICY, Guard
from guardeval.guards.policy import has_unfilled_policy_slot

OWN_POLICY_SHOWN = "Rows judged by their own policy"
OWN_POLICY_IGNORED = "Rows whose own policy was not shown, as this guard takes none"


def check_and_apply_row_policies(
    guard: Guard, job: Job, datasets: list[PreparedDataset]
) -> list[PreparedDataset]:
    """Give the datasets with their policies, or without them where the user allows that."""
    manifests = [dataset.manifest for dataset in datasets]
    with_own = [each.dataset for each in manifests if each.policies]
    without = [each.dataset for each in manifests if each.policies < each.rows]
    if with_own and not (guard.takes_policy or job.ignore_policy):
        raise GuardevalError(
            f"The labels of {with_own[0]} follow each row's own policy, and the guard {guard.name} "
            f"takes none: use one that does (a function with policy=True, or {POLICY} in a guard's "
            "file), or pass --ignore-policy to judge the rows without it."
        )
    if job.ignore_policy and (guard.takes_policy or not with_own):
        reason = f"the guard {guard.name} takes one" if with_own else "no row has one"
        raise GuardevalError(f"There is no policy to ignore, as {reason}: drop --ignore-policy.")
    if job.policy and not without:
        raise GuardevalError(
            "Every row has its own policy, so --policy is unused: leave --policy out."
        )
    if without and has_unfilled_policy_slot(guard):
        raise GuardevalError(
            f"The guard {guard.name} has {POLICY} and no policy of its own, and rows of "
            f"{without[0]} have none: pass --policy FILE."
        )
    change = OWN_POLICY_IGNORED if job.ignore_policy else OWN_POLICY_SHOWN
    return [
        each.with_row_policies_shown_or_hidden(not job.ignore_policy, change) for each in datasets
    ]
