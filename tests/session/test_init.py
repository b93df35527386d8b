from models import save_onnx


def test_init_writes_a_suite_that_passes_with_its_comments_uncommented_too(project):
    graph = """g (int64[batch, n] input_ids, bool[batch, n] mask, string[1] "a: ${b}", float16[n] scale)
        => (int64[batch, n] y, string[1] s, float16[n] z)
        { y = Where(mask, input_ids, input_ids) s = Identity("a: ${b}") z = Neg(scale) }"""
    save_onnx(project / "my models/no.onnx", graph)
    text = project.cli("init", "my models/no.onnx").stdout
    assert "orchestrator run FILE" in text
    assert project.run(text, "--strict").code == 0
    project.write("suite.yaml", text.replace("  # - name", "  - name").replace("  #   ", "    "))
    assert project.cli("record", "suite.yaml").code == 0
    assert list(project.cli("run", "suite.yaml", out="out").ends.values()) == ["passed"] * 4
