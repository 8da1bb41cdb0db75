"""Which container a cgroup's path stands for."""

import pytest

from ebph import _cgroups

pytestmark = pytest.mark.host_only
A, B = "a" * 64, "b" * 64


@pytest.mark.parametrize(
    ("cgroup", "container"),
    [
        (f"/system.slice/docker-{A}.scope", A),
        (f"/system.slice/docker-{A}.scope/init.scope", A),
        (f"/system.slice/docker-{A}.scope/docker/{B}", B),
        (f"/docker/{A}/kubelet.slice/kubelet-kubepods.slice/cri-containerd-{B}.scope", B),
        (f"/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:{A}", A),
        (f"/lxc.payload.web/system.slice/docker-{B}.scope", B),
        ("/lxc.payload.web/lxc.payload.inner/init.scope", "inner"),
        ("/lxc.payload.web/lxc.monitor.inner", "web"),
        ("/lxc.monitor.web", None),
        (f"/machine.slice/libpod-{A}.scope/container", A),
        (f"/machine.slice/libpod-conmon-{A}.scope", None),
        (f"/kubepods.slice/crio-conmon-{A}.scope", None),
        (f"/machine.slice/machine-libpod_pod_{B}.slice/libpod-conmon-{A}.scope", None),
        (f"/machine.slice/machine-libpod_pod_{B}.slice/libpod-{A}.scope", A),
        (f"/docker/{A}/machine.slice/libpod-conmon-{B}.scope", A),
        (f"/system.slice/shop.service/libpod-payload-{A}", A),
        (f"/system.slice/{A}-5c2e.service", None),  # podman's health check
        (f"/system.slice/var-lib-docker-containers-{A}-mounts-shm.mount", None),
        ("/machine.slice/systemd-nspawn@shop.service/payload/init.scope", "shop"),
        ("/machine.slice/machine-my\\x2dshop.scope/payload", "my-shop"),
        ("/machine.slice/systemd-nspawn@shop.service/supervisor", None),
        ("/machine.slice/machine-qemu\\x2d1.scope/libvirt/emulator", None),
        (f"/libpod_parent/{A}/conmon", None),
        (f"/nomad.slice/{A}.web.scope", A),
        (None, None),
    ],
)
def test_the_innermost_container_is_named_and_no_helper(cgroup, container):
    assert _cgroups.describe(cgroup).container == container
