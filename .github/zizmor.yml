rules:
  unpinned-uses:
    config:
      policies:
        # GitHub's own actions follow their major version; any other must be pinned by hash.
        "actions/*": ref-pin
        "*": hash-pin
  # actionlint does not know the `$/` form that this asks for.
  self-repository:
    disable: true
