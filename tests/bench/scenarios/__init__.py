"""One scenario to a file, found by its name. Each runs on a fresh cluster, and has:

- `ORDER`, its position among the others;
- `measure(bench)`, which adds to `bench.results`, under names that no other scenario uses;
- `details(results)`, Markdown for its block in docs/performance.md;
- `targets(results)`, its rows in the table of targets. Both see every scenario's results.
"""
