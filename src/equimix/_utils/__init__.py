"""What every layer uses: messages, types, matrices, threads, atomic writes and metrics."""
