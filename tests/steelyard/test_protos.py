from lab.processes import CHECKOUT
from lab.servers import run
from tests.support.tools import missing, require


def test_the_committed_stubs_are_what_the_protos_generate(tmp_path):
    if not (CHECKOUT / ".tools/protoc/installed").exists():
        missing("the stub generator is not installed: run make protos")
    run(str(CHECKOUT / "scripts/protos"), tmp_path, check=True)
    generated, committed = (
        {path.name: path.read_text() for path in root.glob("steelyard/v1/*_pb2*")}
        for root in (tmp_path, CHECKOUT)
    )
    assert generated == committed, "run make protos"


def test_the_protos_pass_buf_lint():
    result = run(require("buf", "run scripts/get-buf"), "lint", CHECKOUT / "protos")
    assert (result.returncode, result.stdout) == (0, "")
