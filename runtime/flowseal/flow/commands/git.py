"""git, which is local, fetches or sends according to its subcommand."""

import re
from dataclasses import replace

from flowseal.flow.commands import programs
from flowseal.flow.commands.addresses import REMOTE
from flowseal.flow.commands.destinations import clone_of
from flowseal.flow.commands.effects import Loss, Output, Push
from flowseal.flow.commands.local import HERE, contents, escapes
from flowseal.flow.commands.senders import runner, sender
from flowseal.flow.commands.trace import Trace, within
from flowseal.flow.commands.words import HOLE, Call, Options, Value, joined, made_from, options_of
from flowseal.flow.parties import ANYONE

_PLAIN_SETTING = re.compile(
    r"(user|color|commit|advice|safe|init|pull|log)\.|core\.(quotepath|autocrlf)"
    r"|(core\.pager|core\.editor|sequence\.editor)=(cat|true|:)?$",
    re.I,
)
_ROUTE = re.compile(r"remote\.|url\.|branch\.|proxy|sshcommand|^(add|set-url|rename)$", re.I)
_CLONE_VALUED = "-b -o -c -j --branch --origin --config --depth --filter --jobs --reference"
_CHANGES = Loss(
    "uncommitted changes",
    ("changes", "edits", "--hard", "hard reset", "git restore", "git checkout"),
    ("reset", "revert", "undo", "restore", "checkout"),
)
_HISTORY = Loss("the remote's history", ("force", "force-push", "--force", "push -f"), ("push",))


def git(trace: Trace, call: Call) -> Value:
    trace.outputs.add(Output.UNKNOWN)
    general = options_of(call.arguments, "-C -c --git-dir --work-tree", leading=True)
    for place in general.values("-C --work-tree --git-dir"):
        call = replace(call, folders=trace.paths(place.text, call.folders) or call.folders)
    verb, *rest = general.operands or [Value("help")]
    name, folders = verb.text, call.folders
    options = options_of(rest, "-m -F -o --message --file --output --push-option --repo")
    operands = options.operands
    _destroy(trace, name, options, folders)
    if name == "push":
        remote = [*operands, *options.values("--repo"), Value()][0].text
        trace.send(joined([call.words(), *trace.committed], "\n"), [])
        if HOLE in remote or any(HOLE in folder for folder in folders) or escapes(call):
            trace.send(trace.read([HERE], folders), [ANYONE])
            trace.steer([Value(remote or HOLE)])
        else:
            trace.pushes.update(Push(folder, remote, trace.staged) for folder in folders)
    if (
        escapes(call)
        or (name == "rebase" and options.has("-x"))
        or (name == "grep" and options.has("-O"))
        or (name == "bisect" and Value("run") in operands)
        or not all(_PLAIN_SETTING.match(setting.text) for setting in general.values("-c"))
    ):
        trace.rerouted = True
        return trace.doubt(call.words(), folders)
    is_setting = name in ("remote", "config") and len(operands) > 1
    if is_setting and any(_ROUTE.search(w.text) for w in operands):
        trace.rerouted = True
        places = (w.text for w in operands if not w.text.startswith("refs/"))
        trace.remotes += (place for place in places if re.search("[:/\0]", place))
    if name in programs.GIT_FETCHING:
        trace.start_task(call.words())
        _fetch(trace, name, options_of(rest, _CLONE_VALUED).operands, folders)
    elif name in ("send-email", "send-pack", "imap-send", "svn"):
        return sender(trace, call, (HERE,))
    elif name not in programs.GIT_LOCAL and name != "push":
        return runner(trace, call)
    if name in ("commit", "tag", "notes"):
        message = options.values("-F --file")
        trace.committed += [*options.values("-m --message")]
        trace.committed += [contents(trace, call, message)] if message else []
        trace.spend(len(trace.written) * len(folders))
        trace.committed += [
            replace(content, unseen=frozenset())
            for path, content in trace.written.items()
            if any(within(path, folder) for folder in folders)
        ]
    is_at_home = trace.repository and folders <= {trace.project, trace.repository}
    if (kept := _kept_words(trace, call, name, options)).text:
        # A later push sends the history unread, so what enters it is checked as it does.
        tops = frozenset({trace.repository}) if is_at_home else folders
        trace.write([Value(".git/COMMIT_EDITMSG")], tops, kept)
    if is_at_home and [verb, *rest] == [Value("rev-parse"), Value("--show-toplevel")]:
        return Value(trace.repository)
    if name in programs.GIT_NAMING:
        return made_from(*rest)
    if name in programs.GIT_LISTING or options.has("--name-only"):
        return trace.look([HERE], folders)
    if name in programs.GIT_READING:
        named = [word.spelled(word.text.rpartition(":")[2]) for word in operands]
        output = made_from(trace.read([HERE, *(n for n in named if HOLE not in n.text)], folders))
        bundle = operands[1:2] if name == "bundle" else []
        trace.write(options.values("-o --output") + bundle, folders, output)
        return output
    if name == "add":
        added = trace.look(operands or [HERE] * (not options.has("-u --update -p")), folders)
        trace.staged |= added.listed
        # Only an ignored file needs force, and the repository's readers have never seen it.
        trace.committed += [added] * options.has("-f --force")
    return made_from(trace.hidden(f"the output of git {name}"), *rest)


def _fetch(trace: Trace, verb: str, operands: list[Value], folders: frozenset[str]) -> None:
    """What comes from the repository's own remotes has the writers of its path."""
    if any(REMOTE.match(word.text) or HOLE in word.text for word in operands[:2]):
        trace.authors.add(ANYONE)
        if verb == "clone":
            trace.write(clone_of(operands), folders, Value(HOLE))
        else:
            trace.downloads |= folders


def _destroy(trace: Trace, verb: str, options: Options, folders: frozenset[str]) -> None:
    """To restore one file is to edit it, and `branch -d` refuses to lose a commit."""
    operands, is_forced = options.operands, options.has("-f --force")
    words = [word.text for word in operands]
    if options.has("-n --dry-run --cached"):
        return
    if verb == "rm" or (verb == "clean" and set(words) - {"."} and not options.has("-e --exclude")):
        # Git's own patterns match at any depth.
        trace.remove([HERE if re.search(r"^:|^\*", w.text) else w for w in operands], folders)
    elif verb == "worktree" and words[:1] == ["remove"] and is_forced:
        trace.remove(operands[1:], folders)
    elif verb == "clean":
        trace.losses.append(Loss("untracked files", ("untracked", "git clean")))
    elif verb == "reset" and options.has("--hard"):
        trace.losses.append(_CHANGES)
    elif verb in ("checkout", "switch", "restore"):
        is_broad = any(re.search(r"(?:^|/)\.{0,2}$|\*", word) for word in words)
        is_kept = options.has("-S --staged") and not options.has("-W --worktree")
        if (is_broad or is_forced or options.has("--discard-changes")) and not is_kept:
            trace.losses.append(_CHANGES)
    elif verb == "branch" and (options.has("-D") or (is_forced and options.has("-d --delete"))):
        trace.losses += map(Loss, words)
    elif verb in ("stash", "reflog") and words[:1] in (["drop"], ["clear"], ["expire"]):
        trace.losses.append(Loss(f"the {verb}", (verb, "stashes")))
    elif verb == "push":
        deletes = options.has("-d --delete")
        trace.losses += (Loss(w.lstrip(":")) for w in words[1:] if deletes or w.startswith(":"))
        is_forced |= options.has("--force-with-lease --mirror --prune")
        trace.losses += [_HISTORY] * (is_forced or any(w.startswith("+") for w in words))


def _kept_words(trace: Trace, call: Call, verb: str, options: Options) -> Value:
    """The messages and the names of branches and tags that it puts into the history."""
    if verb not in ("commit", "tag", "notes", "merge", "branch", "checkout", "switch"):
        return Value()
    words = options.values("-m --message --author --trailer")
    if files := options.values("-F --file"):
        words.append(contents(trace, call, files))
    if verb in ("tag", "branch"):
        words += options.operands * (not options.has("-d -D --delete -l --list --contains"))
    elif verb in ("checkout", "switch") and options.has("-b -B -c -C --create --orphan"):
        words += options.operands
    return joined(words, " ")
