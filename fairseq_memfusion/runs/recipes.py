SEARCH = {"beam": 5, "max_len_a": 2.0, "max_len_b": 20}
