"""What `--precision` needs: `policy` says what may be half, `search` tries it in a `rehearsal`, and keeps scopes."""
