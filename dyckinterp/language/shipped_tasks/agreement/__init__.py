"""Subject-verb agreement. `grammar` makes the task, and is a file to copy."""

from dyckinterp.language.parts import Parts
from dyckinterp.language.shipped_tasks.agreement.grammar import task as task
from dyckinterp.language.shipped_tasks.agreement.kinds import KINDS

parts: Parts = Parts(kinds=KINDS)
