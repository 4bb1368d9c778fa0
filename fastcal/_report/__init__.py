"""``fastcal.report``. The package is private so that the attribute of that name is the function."""

from fastcal._report._report import Report, report
