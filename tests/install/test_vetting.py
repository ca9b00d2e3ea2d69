"""An installation may lead to the interpreter that it was made for, wherever that lies."""

import os
import shutil

from flowseal.setup.install.vetting import vet


def test_a_command_on_an_interpreter_in_a_system_folder_is_kept(tmp_path):
    interpreter = os.path.realpath(shutil.which("python3", path=os.defpath) or "/bin/sh")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to(interpreter)
    (tmp_path / "bin/tool").write_text(f"#!{tmp_path}/bin/python\n")
    (tmp_path / "bin/tool").chmod(0o755)
    vet(tmp_path, interpreter)
    assert (tmp_path / "bin/tool").exists()
