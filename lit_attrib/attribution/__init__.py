"""Attribution methods: which training samples help or harm each query."""
