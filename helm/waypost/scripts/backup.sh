# shellcheck shell=bash
# Writes a backup to /backups, and then deletes all but the newest KEEP of this release's.
set -euo pipefail
shopt -s nullglob
cd /backups

file=$NAME-$(date -u +%Y%m%dT%H%M%SZ).backup
waypost backup "$file"

files=("$NAME"-????????T??????Z.backup)
for ((i = 0; i < ${#files[@]} - KEEP; i++)); do rm -v "${files[i]}"; done
