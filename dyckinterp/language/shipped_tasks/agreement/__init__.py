"""Subject-verb agreement. `grammar` makes the task, and is a file to copy."""

from dyckinterp.language.parts import Parts
from dyckinterp.language.shipped_tasks.agreement.grammar import task as task
from dyckinterp.language.shipped_tasks.agreement.kinds import KINDS

# With the quick preset's weight decay of 0.001, its twins stay at chance.
parts: Parts = Parts(kinds=KINDS, preset={"weight_decay": (0,)})
