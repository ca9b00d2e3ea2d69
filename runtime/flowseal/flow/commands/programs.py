"""What is known of programs, by name. One that is in no table could reach anyone."""

from dataclasses import dataclass


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Local programs, by what they print: nothing private; their words and input; the names of files;
# the contents of files; and the state of the machine.
SILENT = _names("""
    : [ test true false exit return break continue shift wait sleep unset shopt umask ulimit date
    uname nproc whoami id hostname arch uuidgen mktemp hash clear sync tput mkdir rmdir
    chmod chown chgrp kill pkill killall disown let getopts unalias deactivate""")
ECHOING = _names("echo printf seq yes expr basename dirname realpath readlink which type tr bc")
LISTING = _names("ls tree du stat file")
READING = _names("""
    cat tac nl head tail less more bat wc sort uniq cut paste join comm column fold fmt rev expand
    diff cmp od xxd hexdump strings base64 base32 iconv md5sum sha1sum sha256sum sha512sum cksum
    shuf split zcat gzip gunzip bzip2 xz zstd unzip zip tar dd openssl pdftotext json.tool""")
INSPECTING = _names("""
    printenv set history ps pgrep pidof top lsof ss netstat df free uptime lscpu jobs envsubst
    getent groups locale dmesg journalctl""")
# Local programs that change the files that they name; the copying ones, only the last.
CHANGING = _names("rm unlink shred touch truncate tee patch dos2unix")
COPYING = _names("cp mv ln install")
# Programs that destroy the files that they name, with their options that take values.
REMOVING = {
    "rm": "", "rmdir": "", "unlink": "", "shred": "-n -s", "truncate": "-s -r --size", "srm": "",
    "wipe": "", "trash": "", "trash-put": "", "rimraf": "",
}  # fmt: skip
# One of the first operands, by which a program destroys something that is no file.
DESTROYING = ("delete", "destroy", "drop", "purge", "terminate")

# Local programs whose first operand is a pattern or a script, with their options that take values.
_GREP = """-e -f -m -A -B -C --regexp --file --include --exclude --exclude-dir --max-count
    --context --after-context --before-context"""
_AWK = "-F -v -f -e --file"
FILTERS = {
    "grep": _GREP, "egrep": _GREP, "fgrep": _GREP, "zgrep": _GREP,
    "rg": _GREP + " -g -t -T -r -j -M -d --glob --iglob --type --type-not --replace --max-depth"
    " --sort --color --max-columns",
    "sed": "-e -f --expression --file",
    "awk": _AWK, "gawk": _AWK, "mawk": _AWK,
    "jq": "-f --indent", "yq": "-o -p",
}  # fmt: skip

# The options with which a local program starts another, or reaches a host.
ESCAPES = {
    "rg": "--pre --hostname-bin",
    "sort": "--compress-program",
    "split": "--filter",
    "tar": "-I -F --to-command --use-compress-program --checkpoint-action --rsh-command",
    "zip": "-TT --unzip-command",
    "install": "--strip-program",
    "bat": "--pager",
    "openssl": "s_client s_time s_server ocsp cmp",
    "getent": "hosts ahosts ahostsv4 ahostsv6",
    "git": "--exec --extcmd --upload-pack --receive-pack --open-files-in-pager --remote foreach",
}

# Programs that run the rest of their words: their options that take values, and how many
# operands of their own come first.
_UV = """-p -w --python --with --from --project --directory --extra --group --package --env-file
    --with-requirements --spec"""
WRAPPERS = {
    "env": ("-u -C -S --unset --chdir --split-string", 0),
    "sudo": ("-u -g -h -p -C -D -R -T -U --user --group --chdir", 0),
    "doas": ("-u", 0), "command": ("", 0), "builtin": ("", 0), "exec": ("-a", 0),
    "nohup": ("", 0), "setsid": ("", 0), "busybox": ("", 0), "time": ("-f -o", 0),
    "nice": ("-n", 0), "ionice": ("-c -n", 0), "stdbuf": ("-i -o -e", 0),
    "timeout": ("-s -k --signal --kill-after", 1), "taskset": ("", 1),
    "xargs": ("-I -n -P -L -d -a -s -E --max-args --max-procs --delimiter --arg-file", 0),
    "npx": ("-p --package", 0), "bunx": ("", 0), "uvx": (_UV, 0), "uv run": (_UV, 0),
    "uv tool run": (_UV, 0), "pipx run": (_UV, 0), "poetry run": ("", 0), "pdm run": ("", 0),
    "pipenv run": ("", 0), "conda run": ("-n -p", 0), "bundle exec": ("", 0),
    "npm exec": ("-p --package", 0), "pnpm exec": ("", 0), "pnpm dlx": ("", 0), "yarn dlx": ("", 0),
}  # fmt: skip
# The wrappers that may first fetch what they run.
FETCHING = _names("npx bunx uvx uv pipx npm pnpm yarn")
SHELLS = _names("sh bash zsh dash ksh ash source .")
# Each interpreter's options that take code.
INTERPRETERS = {
    "python": "-c", "pypy": "-c", "node": "-e -p --eval --print", "bun": "-e -p --eval",
    "deno": "", "tsx": "-e", "ts-node": "-e", "ruby": "-e", "perl": "-e -E", "php": "-r",
}  # fmt: skip

# Test and build tools: they could reach anyone, but work on the files that they are pointed at.
RUNNERS = _names("""
    pytest unittest tox nox coverage ruff mypy pyright black isort flake8 pylint pre-commit pip uv
    pipx poetry pdm hatch conda venv build py_compile compileall npm pnpm yarn tsc eslint prettier
    biome jest vitest mocha playwright vite next webpack make cmake ctest ninja meson bazel just cc
    gcc g++ clang clang++ cargo rustc rustfmt go gofmt mvn mvnw gradle gradlew javac dotnet bundle
    gem rake rspec rubocop composer mix swift shellcheck apt apt-get brew""")
# What every project says to them, and to `git fetch`.
EVERYDAY_WORDS = _names("""
    run exec test tests check lint format fmt typecheck build compile clean all dev start install ci
    sync lock tidy mod vet clippy verify package list report unit fetch pull
    origin upstream main master . ./... -- --all --all-files --check --fix --write --quiet --verbose
    --release --watch --coverage --cov --lf --noEmit --tb=short --rebase --ff-only --prune""")
# A first operand that makes any program a sender. All but the first two send the current folder.
PUBLISHING = ("upload", "send", "publish", "push", "deploy")
# Senders whose audience is not read from their words.
SENDERS = _names("""
    gh glab hub aws gcloud gsutil az kubectl helm rclone s3cmd twine vercel netlify fly flyctl
    heroku firebase wrangler mail mailx sendmail mutt msmtp swaks dig nslookup host drill whois ping
    traceroute http https xh httpie aria2c lynx w3m ftp lftp tftp sftp socat telnet websocat grpcurl
    croc wormhole ngrok xdg-open""")
MAILERS = _names("mail mailx sendmail mutt msmtp swaks")
LOOKING = _names("dig nslookup host drill whois ping traceroute aria2c lynx w3m xdg-open")
# A first operand with which a build tool shows what a package's authors wrote.
BROWSING = ("view", "info", "search")
# Options of any program whose value is not a file to be sent.
OUTPUT_OPTIONS = "-o -out --out --output --outfile --output-file"
UNSENT_OPTIONS = "--env-file --kubeconfig --key --cert --cacert --jq --query --title --base --head"


@dataclass(frozen=True, slots=True)
class Client:
    """A sender whose operands name its hosts. With an option not listed here, anyone may hear."""

    flags: str
    # Options whose value is: text, or a file after @; a file sent; one only used; one written.
    text: str = ""
    sent: str = ""
    used: str = ""
    written: str = ""
    port: str = ""


_NETCAT = Client("-v -z -n -u -N -4 -6 -C --send-only --ssl", text="-w -q -i")
CLIENTS = {
    "curl": Client(
        """-s -S -f -L -i -I -v -k -O -J -G -g -N -n -q -4 -6 -# --silent --show-error --fail --get
        --location --include --head --verbose --insecure --compressed --remote-name --http1.1
        --http2 --fail-with-body --create-dirs --progress-bar --no-progress-meter --no-buffer
        --globoff --netrc --retry-all-errors --retry-connrefused --tlsv1.2""",
        text="""-X -H -d -F -A -e -u -m -w -r -C --request --header --data --data-raw --data-binary
        --data-ascii --data-urlencode --json --form --form-string --user-agent --referer --user
        --max-time --connect-timeout --retry --retry-delay --write-out --range --proto --url
        --url-query --max-redirs --oauth2-bearer""",
        sent="-T -b -K --upload-file --cookie --config",
        used="-E --cert --key --cacert",
        written="-o -D -c --output --dump-header --cookie-jar --output-dir",
    ),
    "wget": Client(
        """-q -c -S -N -n -v -4 -6 --quiet --continue --spider --no-verbose --show-progress
        --server-response --no-check-certificate""",
        text="-T -t -U --timeout --tries --user-agent --header --method --post-data --body-data",
        sent="-i --input-file --post-file --body-file --load-cookies",
        written="-O -o -P --output-document --directory-prefix",
    ),
    "nc": _NETCAT, "ncat": _NETCAT, "netcat": _NETCAT,
    "ssh": Client("-t -T -q -v -n -C -4 -6", text="-l -o", used="-i", port="-p"),
    "scp": Client("-r -p -q -v -C -O -4 -6", text="-l -o", used="-i", port="-P"),
    "rsync": Client(
        """-a -v -z -r -h -P -n -u -c -q -l -t -p -i -R --archive --verbose --compress --recursive
        --progress --partial --delete --dry-run --checksum""",
        text="-e --rsh --exclude --include",
    ),
}  # fmt: skip

# git's local subcommands, by what they print or change.
GIT_NAMING = _names("rev-parse branch describe symbolic-ref merge-base rev-list tag version")
GIT_LISTING = _names("status ls-files ls-tree check-ignore")
GIT_READING = _names("""
    diff show log blame grep cat-file archive bundle format-patch shortlog reflog diff-tree stash
    range-diff""")
GIT_LOCAL = GIT_NAMING | GIT_LISTING | GIT_READING | _names("""
    add commit checkout switch restore reset merge rebase cherry-pick revert rm mv init apply am
    clean config remote worktree bisect notes gc fsck show-ref for-each-ref update-index
    help""")  # fmt: skip
GIT_FETCHING = _names("clone fetch pull ls-remote submodule")
