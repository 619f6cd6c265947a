"""`hropedb serve --optimize`: changes to requests that make the engine's prefix cache hit more.

`optimizer.Optimizer` runs `tools`, `history`, `passages` and `marks`, in that order, on a `Draft`
of a request. Each keeps what it decided in `layouts`, so that later turns repeat it. See
docs/reference/optimisers.md.
"""
