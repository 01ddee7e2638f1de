"""The benchmarks measure a right answer, and refuse a wrong one. Nothing here is timed."""

import sys
from dataclasses import replace

import pytest

from tests.harness.processes import program

if sys.platform != "linux":
    pytest.skip("The benchmarks read /proc.", allow_module_level=True)

from benchmarks import report, work
from benchmarks.apps.shapes import SHAPES
from benchmarks.cases import case, with_token
from benchmarks.load import Dialogue, Wrk, other_url
from benchmarks.model import US, Under
from benchmarks.runner import run_case
from benchmarks.servers import Servers, Setup

WRONG = replace(work.add(), expect={"structuredContent": {"result": 6}})


class WrongLater(Wrk):
    """The checked sample is right, but what wrk then asks has another answer."""

    async def sample(self, server):
        request, answer = await super().sample(server)
        return request.replace(b'"b":3', b'"b":4'), answer


@pytest.fixture(scope="module")
def run():
    program("wrk")
    with Servers() as servers:

        def run(load):
            tiny = case("tiny", "Tiny", load, "", Under(0, "cpu_us"), charted=True)
            return run_case(tiny, servers, rounds=1, seconds=0.1)

        yield run


def test_a_case_is_measured_and_written(run, tmp_path):
    program("redis-server")
    program("node")
    result = run(Wrk(work.add()))
    assert not result.errors
    assert all(result.figures[US][metric] > 0 for metric in ("cpu_us", "per_second", "p99_ms"))

    page = tmp_path / "performance.md"
    page.write_bytes((report.DOCS / page.name).read_bytes())
    for _ in range(2):
        report.write("goals", [result], tmp_path)
    assert page.read_text().count("| Tiny | **") == 1  # The goal is missed, and so in bold.
    assert "Tiny" in (tmp_path / "performance.svg").read_text()


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_same_rows(run, shape):
    assert not run(Wrk(work.rows(20, shape, "unicode"))).errors


def test_the_token_that_is_measured_logs_in():
    """The benchmark writes its token to the store itself, so it must follow the stored format."""
    program("wrk")
    _, setup, measure = with_token("token", "Token", None).contenders[0]
    with Servers() as servers:
        assert measure(servers, setup, 0.1, 1)["cpu_us"] > 0


@pytest.mark.parametrize("host", ["starlette", "flask"])
def test_another_url_is_measured(host):
    with Servers() as servers:
        assert other_url(servers, Setup(host=host, server="none"), 0.01, 1)["cpu_us"] > 0


@pytest.mark.parametrize(
    ("load", "complaint"),
    [(Dialogue(WRONG), "Expected"), (WrongLater(work.add()), '"result":6')],
    ids=["in Python", "in wrk"],
)
def test_a_wrong_answer_gives_no_figures(run, load, complaint):
    result = run(load)
    assert complaint in result.errors[US]
    assert result.figures == {}
    assert [verdict.outcome for verdict in result.verdicts()] == ["not measured"]
