# For test/aarch64/run, which builds it for both processors.
executable('rank', 'rank.c', link_with: libnccl, dependencies: nvidia_headers)
