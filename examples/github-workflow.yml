# Save as .github/workflows/mj.yml in the repository that holds your config.
name: mj
on: pull_request
permissions:
  contents: read
  pull-requests: write
jobs:
  doctor:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          # The merge commit's first parent is the base branch.
          fetch-depth: 2
      # Name the repository that you take mj from, and pin a commit of it.
      - uses: OWNER/mj@main
        id: mj
        with:
          strict: "true"
          base: HEAD^
      - name: Comment on the pull request
        # A fork's token cannot comment. The job's summary has the difference too.
        if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
          DIFF: ${{ steps.mj.outputs.diff }}
        run: gh pr comment "$NUMBER" --body-file "$DIFF" --edit-last --create-if-none
