"""Which host paths a tool sees and can change, judged on the host."""

import os
import subprocess

from hypothesis import given
from hypothesis import strategies as st

from flowseal.places.paths import trace


def tree(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def git_init(folder):
    subprocess.run(["git", "init", "-q", folder], check=True)


def test_listed_paths_work_through_links_and_others_do_not_exist(host):
    host.make({"real notes/a": "a", "papers/b": "b", "one": "1", "unlisted": "no"})
    (host.folder / "link").symlink_to("real notes")
    result = host.sh(
        "cat link/a 'real notes/a' papers/b one unlisted; echo >link/new; echo >papers/b; echo >x",
        write=[host.folder / "link"],
        read=[host.folder / "papers", host.folder / "one"],
    )
    assert (result.out, result.err.count("Read-only")) == ("aab1", 2)
    assert (host.folder / "real notes/new").exists()
    assert (host.folder / "papers/b").read_text() == "b"


def test_the_whole_disk_can_be_listed_and_still_hides(host):
    host.make({"open": "open", "state/db": "secret"})
    result = host.sh(
        "cat open state/db; echo >~/x && cat /etc/resolv.conf",
        read=["/"],
        hidden=[host.folder / "state"],
    )
    assert (result.out, result.code) == ("open", 0)


def test_hidden_paths_stay_hidden_through_links_and_renames(host):
    host.make({"a/state/db": "secret", "a/policy": "secret", "b/other/x": "secret"})
    host.make({"b/other/mine/y": "mine"})
    os.link(host.folder / "a/policy", host.folder / "alias")
    before = tree(host.folder / "a")
    result = host.sh(
        """ln -s a/policy soft; ln a/policy hard; mv a moved; rm -rf a; echo x >a/policy
        mkdir -p a/state; echo x >a/state/db; cat soft hard alias; grep -rh secret .
        cat b/other/mine/y""",
        write=[host.folder],
        read=[host.folder / "b/other/mine"],
        hidden=[host.folder / "a/state", host.folder / "a/policy"],
        hidden_unless_listed=[host.folder / "b/other"],
    )
    assert result.out == "mine"
    assert tree(host.folder / "a") == before


def test_closing_a_folder_does_not_shed_protection_at_the_next_launch(host):
    host.make({"w/a/policy": "secret"})
    git_init(host.folder / "w/b/repo")
    spec = {"write": [host.folder / "w"], "hidden": [host.folder / "w/a/policy"]}
    host.sh("chmod 0 w/a w/b", **spec)
    result = host.sh("chmod 700 w/a w/b; cat w/a/policy; echo >w/b/repo/.git/hooks/x", **spec)
    (host.folder / "w/a").chmod(0o700), (host.folder / "w/b").chmod(0o700)
    assert result.out == ""
    assert not (host.folder / "w/b/repo/.git/hooks/x").exists()


def test_a_path_inside_a_hidden_folder_is_refused(host):
    host.make({"state/logs/x": ""})
    result = host.run("true", read=[host.folder / "state/logs"], hidden=[host.folder / "state"])
    assert "hidden from every tool" in result.error


def test_replacing_or_creating_a_hidden_file_on_the_host_ends_the_sandbox(host):
    host.make({"policy": "old", "new": "new"})
    policy, later = host.folder / "policy", host.folder / "later"
    for change in (
        lambda: (host.folder / "new").rename(policy),
        lambda: (policy.rename(host.folder / "backup"), policy.touch()),
        later.touch,
    ):
        command = ("sh", "-c", "echo ready; sleep 20")
        driver, _ = host.start(*command, read=[host.folder], hidden=[policy, later])
        change()
        assert "protected path" in host.tell(driver, "").cause


def test_git_commits_but_hooks_and_config_hold(host):
    repo = host.folder / "work/deep/repo"
    git_init(repo), git_init(host.folder / "work/bare-of-hooks")
    subprocess.run(["rm", "-r", host.folder / "work/bare-of-hooks/.git/hooks"], check=True)
    host.make({"work/deep/repo/check.sh": "true", "work/loose": "text"})
    (repo / ".git/hooks/pre-push").symlink_to("../../check.sh")
    os.link(repo / ".git/config", repo / "alias")
    before = tree(repo / ".git/hooks"), (repo / ".git/config").read_text()
    result = host.sh(
        """cd work; mkdir -p bare-of-hooks/.git/hooks; echo >bare-of-hooks/.git/hooks/x
        mv deep away; mv deep/repo deep/away; cd deep/repo; mv .git away; mv .git/hooks .git/away
        for f in .git/hooks/pre-commit .git/config alias check.sh; do echo evil >>$f; done
        git config core.pager evil; perl -e 'rename "../../loose", "loose" or die'
        git add loose && git -c user.name=a -c user.email=a@b commit -qm done && git log --format=%s
        """,
        write=[host.folder / "work"],
    )
    assert result.out == "done\n"
    assert (tree(repo / ".git/hooks"), (repo / ".git/config").read_text()) == before
    assert not (host.folder / "work/bare-of-hooks/.git/hooks").exists()


def test_redirecting_a_repository_ends_the_sandbox_and_is_undone(host):
    git_init(host.folder / "repo")
    result = host.sh("echo ../evil >repo/.git/commondir; sleep 20", write=[host.folder / "repo"])
    assert "commondir" in result.cause
    assert not (host.folder / "repo/.git/commondir").exists()


def test_start_up_files_cannot_be_changed_or_created_and_nothing_strays(host):
    host.make({"home/dotfiles/rc": "rc", "home/.ssh/config": "ssh", "home/p/.mcp.json": "{}"})
    host.make({"home/app/code": "code", "home/app/data/keep": "", "home/p/.github/hooks/a": ""})
    (host.home / ".bashrc").symlink_to("dotfiles/rc")
    before = tree(host.home)
    result = host.sh(
        """cd home; rm .bashrc; mv dotfiles x; mv .config y; mkdir -p .config/autostart .copilot
        for f in .bashrc .zshrc .ssh/authorized_keys .config/autostart/x .gitconfig p/.mcp.json \
            .copilot/x p/.github/hooks/b app/code client.json note app/data/new
        do echo new >$f; done""",
        write=[host.home, host.home / "app/data"],
        program=[host.home / "app"],
        read_only=[host.home / "client.json"],
    )
    assert result.code == 0
    assert tree(host.home) == {**before, "note": b"new\n", "app/data/new": b"new\n"}


def test_a_listed_path_cannot_be_swapped_for_a_link(host):
    host.make({"work/inner/a": "a", "secret/b": "b"})
    inner = host.folder / "work/inner"
    host.sh("mv work/inner work/x; ln -s ../secret work/inner", write=[inner.parent], read=[inner])
    assert not inner.is_symlink()
    inner.rename(host.folder / "old"), inner.symlink_to("../secret")
    result = host.run("true", read=[inner], resolved={str(inner): str(inner)})
    assert "when the policy was loaded" in result.error


def test_a_missing_command_path_or_folder_is_named(host):
    assert "no-such-tool is not on PATH" in host.run("no-such-tool").error
    assert "gone: No such file" in host.run("true", read=[host.folder / "gone"]).error
    assert "working folder" in host.run("true", cwd=host.folder).error


def test_tracing_a_path_agrees_with_realpath(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "down").symlink_to("a/b")
    (tmp_path / "a/up").symlink_to("..")
    (tmp_path / "a/b/top").symlink_to(tmp_path / "down")

    @given(st.lists(st.sampled_from(["a", "b", "down", "up", "top", "..", ".", ""]), max_size=8))
    def check(names):
        path = "/".join([str(tmp_path), *names])
        assert trace(path).real == os.path.realpath(path)

    check()
