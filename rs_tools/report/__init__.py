"""From run folders to result rows, statistics, tables and figures."""
