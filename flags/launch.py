"""The flags of the launcher."""

import dataclasses

from slimtrain import limits
from slimtrain.flags.command_line import CommandLine
from slimtrain.flags.declaring import flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class Launch(CommandLine):
    """Starts a cluster on this machine's loopback, and ends it again. Each task runs the command
    after `--`: one of slimtrain's programs, or a Python script of your own."""

    arguments_name = "-- PROGRAM [its flags]"

    workers: int = flag(2, "The number of workers.", at_least=1, at_most=limits.LOCAL_REPLICAS)
    ps: int = flag(0, "The number of parameter servers.", at_least=0, at_most=limits.LOCAL_REPLICAS)
    expose_cluster_ports: bool = flag(
        False, "Opens the ports on every interface. Whoever reaches them can run code as you."
    )
