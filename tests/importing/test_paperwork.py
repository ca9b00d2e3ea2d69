"""A server's project counts as private data only if it holds more than code and its paperwork."""

from flowseal.setup.importing.paths import data_among


def test_a_cloned_project_is_no_data_until_it_gets_a_file_of_yours(tmp_path):
    usual = (".env.example", ".prettierrc", ".eslintrc.json", ".dockerignore", "CONTRIBUTING.md")
    (tmp_path / ".github/workflows").mkdir(parents=True)
    for name in ("index.js", "package.json", "smithery.yaml", ".github/workflows/ci.yml", *usual):
        (tmp_path / name).touch()
    assert data_among(tmp_path) is None
    for name in (".env", ".env.local", ".npmrc", "notes.md", "customers.json"):
        (tmp_path / name).touch()
        assert data_among(tmp_path) == tmp_path / name
        (tmp_path / name).unlink()
