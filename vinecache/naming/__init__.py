"""What is this called? Cachenames for buffers, files, trees, URLs and minitasks."""
