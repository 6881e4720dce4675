"""Drafting a cluster file from listings of nodes."""

import numpy as np
import pytest

import wattbook as wb
from wattbook.core import hostlists
from wattbook.inputs.drafting import hostlist

SINFO = """NODELIST|PARTITION|CPUS|S:C:T|MEMORY|GRES
cn01|batch|64|2:16:2|191000|(null)
cn01|debug*|64|2:16:2|191000|(null)
cn02|batch|64|2:16:2|191000|(null)
cn03|batch|64|2:16:2|190990|(null)
gpu1|gpu|48|2:24:2|1548000|gpu:a100:4(S:0,1),shard:a100:32(S:0-1)
"""
GROUPED = """PARTITION  NODES CPUS SOCKET CORES THREAD  MEMORY GRES                       REASON      NODELIST
debug*         1   64      2    16      2  191000 (null)                     none        cn01
batch          3   64      2    16      2  191000 (null)                     bad dimm 3  cn[01-03]
gpu            1   48      2    24      2 1548000 gpu:a100:4(S:0-1)          none        gpu1
"""
LONG = """Sat Jan 02 14:54:32 2027
NODELIST   NODES PARTITION       STATE CPUS    S:C:T MEMORY TMP_DISK WEIGHT AVAIL_FE REASON
cn01           1    debug*        idle 64     2:16:2 191000        0      1   (null) none
fat1           1     batch     drained 96     4:24:1 309600        0      1   big,ib Not responding
"""
# name: hosts, partitions, cores, threads, GiB, GPUs
EXPECTED = {
    "cpu64 (1)": ("cn01", ("batch", "debug"), 32, 2, 187, 0),
    "cpu64 (2)": ("cn[02-03]", ("batch",), 32, 2, 187, 0),
    "a100": ("gpu1", ("gpu",), 48, 1, 1512, 4),
}


def record(name, partitions, cpus=64, cores=16, memory=191000, gres="(null)"):
    return (
        f"NodeName={name} Arch=x86_64 CoresPerSocket={cores}\n   CPUAlloc=0 CPUTot={cpus} CPULoad=0.01\n"
        f"   Gres={gres}\n   GresUsed=gpu:0\n   OS=Linux 5.14.0 #1 SMP Tue Jan 2\n"
        f"   RealMemory={memory} AllocMem=0 Sockets=2 Boards=1\n   State=IDLE ThreadsPerCore=2\n"
        + (f"   Partitions={partitions}\n" if partitions else "")
        + "   Reason=moved from Partitions=old [root@2027-01-02T10:00:00]\n\n"
    )


SCONTROL = (
    record("cn01", "debug,batch")
    + record("cn02", "batch")
    + record("cn03", "batch")
    + record("gpu1", "gpu", 48, 24, 1548000, "gpu:a100:4(S:0-1)")
    + record("login", None)
)


@pytest.fixture
def filled(write):
    def read(listing):
        draft = wb.draft_cluster(write(listing, "nodes.txt"))
        return wb.read_cluster(write(draft.replace("_w: FILL_IN", "_w: 100"), "cluster.yml"))

    return read


@pytest.mark.parametrize(
    "listing",
    [
        SINFO,
        SINFO.replace("|", " "),
        SINFO.replace("|", "\xa0"),
        "\ufeff" + SINFO.replace("\n", "\r\n"),
        GROUPED,
        SCONTROL,
        SCONTROL.replace("\n  ", ""),
    ],
    ids=["sinfo", "spaces", "no-break spaces", "windows", "grouped", "scontrol", "oneliner"],
)
def test_every_form_gives_the_same_cluster(filled, listing):
    found = {
        kind.name: (kind.hosts, kind.partition, kind.cores, kind.threads, kind.memory, kind.gpus)
        for kind in filled(listing).servers
    }
    assert found == EXPECTED


@pytest.mark.parametrize(
    ("gres", "gpus", "remark"),
    [
        ("gpu:2", 2, "2 x gpu"),
        ("gpu:0,tmpdisk:100G,nvme", 0, ""),
        ("gpu:no_consume:1,mps:200", 1, "MPS"),
        ("gpu:v100:2(S:0),gpu:v100:1(S:1),gpu:t4:1", 4, "mean watts"),
        ("gpu:a100:1(S:0),gpu:1g.5gb:7(S:1),gpu:nvidia_a100_3g.20gb:2", 10, "divided by 10"),
    ],
)
def test_gpus_are_counted(filled, tmp_path, gres, gpus, remark):
    assert filled(record("n", "p", gres=gres)).servers[0].gpus == gpus
    assert remark in (tmp_path / "cluster.yml").read_text()


def test_what_a_listing_lacks_is_said(filled, tmp_path, caplog):
    assert filled(LONG).table().cores.tolist() == [64, 96]
    filled(SCONTROL)
    for note in ("no column GRES", "six digits", "no partition: login"):
        assert note in caplog.text
    (kind,) = filled("HOSTNAMES CPUS(A/I/O/T) MEMORY\nn1 4/8/0/12 1\n").servers
    assert (kind.cores, kind.memory, kind.partition) == (12, None, ())


@pytest.mark.parametrize(
    ("listing", "cause"),
    [
        (
            "PARTITION AVAIL TIMELIMIT NODES STATE NODELIST\ndebug* up infinite 2 idle n[1-2]\n",
            "no column CPUS",
        ),
        ("PARTITION NODES CPUS\ndebug* 2 8\n", "no column NODELIST"),
        ("NODELIST CPUS\nn[1-2] 32+\n", r"line 2: CPUS is '32\+', the least"),
        ("NODELIST CPUS(A/I/O/T)\nn[1-2] 0/8/0/8\n", "line 2: .* sum over nodes"),
        ("NODELIST CPUS\nn[1-2,4 32\n", "line 2: .* not a list of hosts"),
        ("NODELIST NODES CPUS\nn[1-2] 3 32\n", "line 2: NODES is 3"),
        ("NODELIST CPUS\nn1 8\nn1 16\n", "line 3: n1 is listed twice"),
        ("NODELIST|CPUS\nold node|8\n", "line 2: .* holds a space"),
        ("NODELIST CPUS\nn1 0\n", "line 2: n1 must have some CPUs"),
        ("NODELIST CPUS\nn\x1b1 8\n", "line 2: .* not UTF-8 text"),
        ("NODELIST  PARTITION CPUS\nn1        very-long-8\n", "line 2: 2 cells"),
        ("NODELIST  CPUS GRES      \nn1        8    gpu:a100:1\n", "line 2: .* fills its column"),
        ("NODELIST CPUS GRES\nn1 8 gpu:a100:4(S:0\n", "line 2: .* cut short"),
        ("NODELIST CPUS GRES\nn1 8 gpu:a100:4,gp\n", "line 2: .* cut short"),
        ("NODELIST CPUS GRES\nn1 8 gpu:tesla_v1\n", "line 2: .* no count"),
        ("CLUSTER: a\nNODELIST CPUS\nn1 8\nCLUSTER: b\nn1 8\n", "line 4: a second cluster"),
        ("NODELIST CPUS\n", "lists no nodes"),
        (SINFO.split("\n", 1)[1], "with its header"),
        (SCONTROL[: SCONTROL.index("RealMemory")], "line 1: the node has no RealMemory"),
        ("sn,cpu_milli,memory_mib,gpu,model\nn1,8000,1024,-1,T4\n", "line 2.*gpu"),
        ("sn,cpu_milli,memory_mib,gpu,model\nTotal,8000,1024,1,\n", "line 2.*no model"),
        ("sn,cpu_milli,memory_mib,gpu,model\na,8000,1024,0,\nTOTAL,8000,1024,0,\n", "line 3.*is a total"),
        ("sn,cpu_milli\nn1,8000\n", "needs the columns model"),
    ],
)
def test_a_faulty_listing_is_refused(write, listing, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.draft_cluster(write(listing, "nodes.txt"))


@pytest.mark.parametrize("name", ["no", "1e3", "007", "*a", "a#b", "{x}", "!!int", 'q"\\n', "é😀", "FILL_IN"])
def test_names_stay_text(filled, name):
    (kind,) = filled(record(name, name, gres=f"gpu:{name}:1")).servers
    assert (kind.name, kind.hosts, kind.partition) == (name, name, (name,))


def test_a_short_hostlist_names_the_same_hosts():
    rng = np.random.default_rng(0)
    for _ in range(50):
        forms = rng.choice(["n{}", "n{:03}", "r{}-ib", "r1n{:02}", "{}", "login"], 60)
        hosts = sorted({form.format(rng.integers(0, 15)) for form in forms})
        assert sorted(hostlists.expand(hostlist(hosts))) == hosts


def test_the_draft_is_refused_by_line_until_it_is_filled_in(write):
    path = write(wb.draft_cluster(write(SINFO, "nodes.txt")), "cluster.yml")
    lines = path.read_text().splitlines()
    blanks = [number for number, line in enumerate(lines) if "_w: FILL_IN" in line]
    assert len(blanks) == 8
    for number in blanks:
        with pytest.raises(wb.InputError, match=f"line {number + 1}: .*still a draft"):
            wb.read_cluster(path)
        lines[number] = lines[number].replace("FILL_IN", "100")
        path.write_text("\n".join(lines))
    assert wb.read_cluster(path).size == 4


def test_the_command_saves_a_draft_and_never_overwrites(write, command, tmp_path):
    listing = write(SINFO, "nodes.txt")
    assert "8 FILL_IN" in command("draft-cluster", listing, "--out", "cluster.yml").stdout
    assert (tmp_path / "cluster.yml").read_text() == wb.draft_cluster(listing)
    with pytest.raises(wb.InputError, match="never overwrites"):
        wb.draft_cluster(listing, out=listing)
    assert listing.read_text() == SINFO
