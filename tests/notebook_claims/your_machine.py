def check(nb, shown):
    """A shell command that fails raises nothing, so this reads what it printed."""
    summary = shown["checkup"].partition("Paste this into a bug report")[2]
    assert summary.count("matches the study") >= 2, "Every twin should match the study"
    assert "FAILED" not in summary and "DIFFERS" not in summary, "If a line says `FAILED` or `DIFFERS`"
