"""Reading recorded system calls: plain traces and strace's output."""

import gzip
import io
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebph._errors import BadInput
from ebph.profiles.strace import EXEC, SIGNAL
from ebph.profiles.traces import Trace, read_traces

pytestmark = pytest.mark.host_only


def read(content):
    return list(read_traces(io.BufferedReader(io.BytesIO(content)), "f"))


class TestTraceFiles:
    names = st.text(
        st.characters(exclude_categories=["Cc", "Cs", "Cf"], exclude_characters="(<[+-"), min_size=1
    )
    calls = st.lists(st.sampled_from(["read", "7", "io_uring:openat", "i386:write"]), min_size=1)

    @given(
        st.lists(st.builds(Trace, names, calls), max_size=4),
        st.sampled_from(["\n", "\r\n", " \n\n"]),
        st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
        st.sampled_from([bytes, gzip.compress, lzma.compress]),
    )
    def test_plain_traces_read_back(self, traces, end, encoding, pack):
        text = end.join(f"{name}\t{' '.join(calls).upper()}" for name, calls in traces)
        assert read(pack(text.encode(encoding))) == traces

    @given(
        st.binary()
        | st.lists(
            st.sampled_from(
                [*'\n\t (="', "7 ", "read", "+++ exited", "--- SIGIO", "rt_sigreturn(", "[pid 3] "]
            )
        ).map(lambda parts: "".join(parts).encode()),
        st.lists(st.tuples(*[st.sampled_from(["read", "openat", "wait4"])] * 2), min_size=2),
    )
    def test_no_content_breaks_the_reader(self, content, steps):
        try:
            assert all(step.isprintable() for trace in read(content) for step in trace.steps)
        except BadInput as error:
            assert str(error).startswith("f")

        # Between strace's lines, that content is the program's own output, and hides no call.
        # There are two threads, because a call without a pid belongs to a thread that is alone.
        lines = (f"100 {one}() = 0\n200 {other}() = 0\n".encode() for one, other in steps)
        found = dict(read((content + b"\n").join(lines)))
        assert list(zip(found["100"], found["200"], strict=True)) == steps

    def test_strace_threads_signals_and_restarts(self):
        output = b"""execve("/x", ["x"], 0x7ffd /* 1 var */) = 0
            clone(child_stack=NULL, flags=SIGCHLDstrace: Process 8 attached
            [pid     7] read(0,  <unfinished ...>
            the program's own output (not a call)
            [pid     8] write(1, "= ? ERESTARTSYS (", 17) = 17
            [pid     8] write(1, "x", 1) = 1
            [pid     8] +++ exited with 0 +++
            <... read resumed>0x7ffd, 9) = ? ERESTARTSYS (To be restarted if SA_RESTART is set)
            --- SIGCHLD {si_signo=SIGCHLD} ---
            wait4(-1, NULL, 0, NULL) = 8
            rt_sigreturn({mask=[]}) = 0
            read(0, "", 9) = 0
            --- SIGWINCH {si_signo=SIGWINCH} ---
            exit_group(0) = ?"""
        assert read(output.replace(b"            ", b"")) == [
            ("8", ["write", "write"]),
            ("7", ["execve", EXEC, "clone", "read", SIGNAL, "wait4", "rt_sigreturn", "exit_group"]),
        ]


def test_a_packed_line_of_hundreds_of_megabytes_is_refused():
    packed = gzip.compress(b"name\t") + gzip.compress(b"1 " * 500_000) * 240
    with pytest.raises(BadInput, match="f:1: the line is over 32 MiB"):
        read(packed)
