"""A real Slurm of one node, on loopback, with its own key and folders."""

import getpass
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, pause=0.2):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)


def configuration(folder):
    host, user = socket.gethostname().split(".")[0], getpass.getuser()
    return f"""
        ClusterName=test
        SlurmctldHost={host}(127.0.0.1)
        SlurmctldPort={free_port()}
        SlurmdPort={free_port()}
        CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
        SlurmUser={user}
        SlurmdUser={user}
        AuthInfo=socket={folder}/munge.socket
        StateSaveLocation={folder}/state
        SlurmdSpoolDir={folder}/spool
        SlurmctldPidFile={folder}/slurmctld.pid
        SlurmdPidFile={folder}/slurmd.pid
        ProctrackType=proctrack/linuxproc
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        SlurmdParameters=config_overrides
        SchedulerParameters=batch_sched_delay=0,sched_interval=1
        NodeName={host} NodeAddr=127.0.0.1 CPUs=2
        PartitionName=all Nodes={host} Default=YES
    """


@contextmanager
def running_cluster(folder):
    """Gives the environment in which Slurm's commands reach it."""
    (folder / "slurm.conf").write_text("\n".join(map(str.strip, configuration(folder).splitlines())))
    (folder / "munge.key").touch(mode=0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    environment = {**os.environ, "SLURM_CONF": str(folder / "slurm.conf")}
    with ExitStack() as daemons:

        def start(program, *options):
            log = daemons.enter_context((folder / f"{program}.log").open("w"))
            daemon = daemons.enter_context(subprocess.Popen([program, *options], env=environment, stderr=log))
            daemons.callback(daemon.terminate)

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists, "munged")
        start("slurmctld", "-D")
        start("slurmd", "-D")
        yield environment
