"""The benchmark of `compile`, whole, with a script that answers the request files."""

import json
import re
import threading
import time

from ops.bench.prose import compiling, endpoint
from tests.support.engine import spec

STEPS = """
    - {id: disk, call: disk.usage, with: {host: "${host}"}}
    - {if: disk.free_gb * 100 > disk.size_gb * 20, then: [end: {status: false alarm}]}
    - {id: ticket, effect: tickets.open, with: {host: "${host}", title: Disk}, key: "${run.id}", rollback: none}
    - end: {status: ticketed}
"""


def reply_to(request):
    ids = re.findall(r"^\[(c\w+)\]", request.partition("</procedure>")[0], re.MULTILINE)
    if "Someone who is automating" in request:
        return {"answers": [{"clause": ids[5], "answer": "It is the share of the whole disk."}]}
    if "You turn a written" in request and "The owner adds" not in request:
        return {"questions": [{"clause": ids[5], "question": "Of what?"}], "spec": {}, "examples": []}
    if "You turn a written" in request:
        drafted = spec(STEPS, inputs={"host": {}}, source={"set_aside": {f"{ids[12]} to {ids[-1]}": "Left out."}})
        drafted["steps"] = [each | {"clause": f"{ids[0]} to {ids[11]}"} for each in drafted["steps"]]
        return {"questions": [], "spec": drafted, "examples": []}
    if "You check whether" in request:
        return {"reasoning": "Read.", "findings": [], "differences": []}
    cases = []
    for number, facts in re.findall(r"Case (\d+)\n(.*?)(?:\n\n|</cases>)", request, re.DOTALL):
        disk = json.loads(re.search("disk.usage gives (.*)", facts)[1])
        is_fine = disk["free_gb"] * 100 > disk["size_gb"] * 20
        case = {"case": int(number), "reasoning": "", "ending": "undecided" if "FAILS" in facts else "finishes"}
        case |= {"looked_up": [], "undone": [], "asks_a_person": False}
        case |= {"changes": [] if is_fine else [{"tool": "tickets.open", "args": {}}]}
        cases.append(case | {"result": {"status": "false alarm" if is_fine else "ticketed"}})
    return {"cases": cases}


def test_a_procedure_is_compiled_scored_and_seeded_and_a_rerun_needs_no_reply(tmp_path, capsys):
    done, arguments = threading.Event(), [str(tmp_path), "--only", "disk-alert", "--faults", "1"]

    def answer():
        while not done.is_set():
            for request in endpoint.waiting(tmp_path / "requests"):
                endpoint.reply_file(request).write_text(json.dumps(reply_to(request.read_text())))
            time.sleep(0.02)

    (answering := threading.Thread(target=answer)).start()
    try:
        compiling.main(arguments)
    finally:
        done.set()
        answering.join()
    printed = capsys.readouterr().out
    assert "| disk-alert | accepted | 1 | 12 | 9 | 3 | 6 | 0 | 9 | 3 | 6 | 0 | 5 |" in printed
    assert "| All | 1 | 0 | 1 | 1 |\n\n2 calls" in printed
    assert not any(str(tmp_path) in each.read_text() for each in (tmp_path / "requests").iterdir())
    compiling.main(arguments)
    assert capsys.readouterr().out == printed
