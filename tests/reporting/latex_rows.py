"""Reading a LaTeX table's source."""

import re


def rows_of(latex, name):
    return [each.split(" & ")[1:] for each in re.findall(rf"^{name} & .*(?= \\\\)", latex, re.M)]
