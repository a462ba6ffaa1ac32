"""JUnit XML: one test case for each gate, which CI systems show beside the project's own tests."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ic_tool.metrics.verdicts import Status
from ic_tool.report import sentences
from ic_tool.report.conclusion import conclusion
from ic_tool.report.record import Record
from ic_tool.report.text import visible


def to_junit(report: Record) -> str:
    failures = sum(report.blocks(verdict) for verdict in report.gates) + report.fails_on_doubt
    skipped = sum(each.status is Status.UNDECIDED and not report.blocks(each) for each in report.gates)
    judges_doubts = bool(report.calibration or report.fail_on_warning or report.fails_on_doubt)
    tests = (len(report.gates) or len(report.subjects)) + judges_doubts
    counts = {"tests": str(tests), "failures": str(failures), "errors": "0"}
    suites = Element("testsuites", counts, name="ictool")
    suite = SubElement(suites, "testsuite", counts, name=visible(sentences.title(report)), skipped=str(skipped))
    properties = SubElement(suite, "properties")
    SubElement(properties, "property", name="conclusion", value=visible(conclusion(report)))
    SubElement(properties, "property", name="rows", value=str(report.rows))
    for result in report.results:
        for name, value in result.metrics.items():
            SubElement(properties, "property", name=visible(f"{result.name}: {name}"), value=repr(value))
    for verdict in report.gates:
        case = SubElement(suite, "testcase", classname=visible(verdict.model), name=visible(verdict.gate))
        message = visible(verdict.message)
        if report.blocks(verdict):
            SubElement(case, "failure", message=message, type=str(verdict.status)).text = message
        elif verdict.status is Status.UNDECIDED:
            SubElement(case, "skipped", message=message)
        SubElement(case, "system-out").text = message
    if not report.gates:  # some CI systems take a file with no test case for a failure
        for result in report.subjects:
            SubElement(suite, "testcase", classname=visible(result.name), name=report.command)
    if judges_doubts:
        case = SubElement(
            suite,
            "testcase",
            classname="ictool",
            name="--fail-on-warning" if report.fail_on_warning else "no open doubt",
        )
        if report.warnings:
            message = visible(conclusion(report))
            SubElement(case, "failure", message=message, type="warning").text = "\n".join(map(visible, report.warnings))
    said = [conclusion(report), sentences.scope(report), *sentences.findings(report), *report.notes]
    SubElement(suite, "system-out").text = "\n".join(map(visible, said))
    SubElement(suite, "system-err").text = "\n".join(map(visible, report.warnings))
    indent(suites)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(suites, encoding="unicode")}\n'
