def test_a_missing_output_is_met_with_the_key_that_mends_it(project):
    dump = {"inner": [1, 2], "y": [3, 4]}
    cases = {
        "dump": {"actual": {"y": [3, 4]}},
        "misnamed": {"actual": {"y": [3, 4], "other": [1, 2]}},
        "both": {"actual": {"other": [3, 4]}},
        "mended": {"actual": {"y": [3, 4]}, "unchecked": ["inner"]},
    }
    run = project.run([{"name": name, "expected": dump, **keys} for name, keys in cases.items()])
    advised = {name: [key for key in ("rename", "unchecked") if key in run[name]["message"]] for name in cases}
    assert advised == {"dump": ["unchecked"], "misnamed": ["rename"], "both": ["rename", "unchecked"], "mended": []}
    assert run.ends["mended"] == "passed"
