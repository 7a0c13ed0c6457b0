import os
import signal
import subprocess

from ebkiln.host import processes
from ebkiln.host.processes import ProcessTree


def test_a_later_snapshot_reads_only_what_has_changed(monkeypatch):
    shell = subprocess.Popen(["sh", "-c", "sleep 600 & echo $!; read _"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    orphan = int(shell.stdout.readline())
    try:
        first = ProcessTree()
        assert first.descendants(shell.pid) == [orphan]
        shell.stdin.close()
        shell.wait()
        shell.stdout.close()
        real, read = processes._stat, []
        monkeypatch.setattr(processes, "_stat", lambda pid: read.append(pid) or real(pid))
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as new:
            later = ProcessTree(first)
    finally:
        os.kill(orphan, signal.SIGKILL)

    assert new.pid in later.children(os.getpid()) and os.getpid() in later.children(os.getppid())
    assert later.children(shell.pid) == []
    assert {orphan, new.pid} <= set(read) and (os.getpid() not in read or os.getppid() == 0)
