# shellcheck shell=sh
# Gives the calling script a TMPDIR that goes when it exits.

TMPDIR=$(mktemp -d /tmp/lockrun.XXXXXX)
export TMPDIR
# Under root, servers run as another user.
chmod 755 "$TMPDIR"
# Servers stop when the tests do, and may still be writing their last words.
trap 'rm -rf "$TMPDIR" 2>/dev/null || { sleep 2; rm -rf "$TMPDIR"; }' EXIT
trap 'exit 130' INT TERM
