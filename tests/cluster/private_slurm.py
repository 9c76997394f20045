"""A real one-node Slurm in its own network and process namespaces, where nothing else is."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

PROGRAMS = ("unshare", "nsenter", "ip", "munged", "slurmctld", "slurmd", "sbatch")
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
# A requeued job is held back for cred_expire seconds, 120 by default.
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=100000
PartitionName=main Nodes=ALL Default=YES PriorityTier=1 PreemptMode=REQUEUE
PartitionName=cancelling Nodes=ALL PriorityTier=1 PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""
# Name lookup wants an address besides 127.0.0.1.
START = """
ip link set lo up
ip address add 127.0.0.2/8 dev lo
hostname localhost
munged --force --key-file=munge.key --socket="$PWD/munge.socket" --pid-file="$PWD/munge.pid" \
    --log-file="$PWD/munge.log" --seed-file="$PWD/munge.seed"
slurmctld -D &
slurmd -D &
touch started
wait
"""
NAMESPACES = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]


def why_slurm_cannot_run():
    if absent := [name for name in PROGRAMS if not shutil.which(name)]:
        return f"needs {', '.join(absent)}; .ci/run installs them"
    if os.geteuid() or subprocess.run([*NAMESPACES, "true"], capture_output=True).returncode:
        return "needs root and the right to make namespaces"
    return None


def wait_until(condition, seconds, explain=str):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.3)


class Slurm:
    def __init__(self, folder, process):
        self.folder = folder
        self.enter = ["nsenter", f"--target={process.pid}", "--net", "--uts"]

    def run(self, *command, check=True, cwd=None):
        done = subprocess.run(
            [*self.enter, *map(str, command)],
            env=os.environ | {"SLURM_CONF": str(self.folder / "slurm.conf")},
            capture_output=True,
            text=True,
            cwd=cwd or self.folder,
            timeout=300,
        )
        assert not (check and done.returncode), done.stderr
        return done

    def field(self, job, name):
        words = self.run("scontrol", "show", "job", job).stdout.split()
        return next(word.partition("=")[2] for word in words if word.startswith(f"{name}="))

    def wait_for_all_jobs(self, seconds):
        wait_until(lambda: not self.run("squeue", "--noheader").stdout, seconds, self.log)

    def log(self):
        return (self.folder / "log").read_text()[-4000:]


@contextmanager
def private_slurm():
    with tempfile.TemporaryDirectory() as name:  # short enough for a socket's path
        folder = Path(name)
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                [*NAMESPACES, "bash", "-ec", START],
                env=os.environ | {"SLURM_CONF": str(folder / "slurm.conf")},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            slurm = Slurm(folder, process)
            wait_until((folder / "started").exists, 30, slurm.log)
            wait_until(lambda: "idle" in slurm.run("sinfo", check=False).stdout, 60, slurm.log)
            yield slurm
        finally:
            process.kill()  # and with it all that runs in its process namespace
            process.wait()
