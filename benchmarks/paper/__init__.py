"""The experiments of Mallick, Zhu and Kriegman (2003), rerun with gpupick."""
