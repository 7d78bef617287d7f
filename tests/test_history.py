"""What is read from a run's log."""

import re

from fairseq_memfusion.runs.history import History

LOG = """\
01 10:00:00 fairseq.trainer No existing checkpoint found run/checkpoint_last.pt
01 10:01:00 valid epoch 001 | loss 9.0 | bleu 1.0 | num_updates 100
01 10:01:02 fairseq.checkpoint_utils Saved checkpoint a.pt (epoch 1 @ 100 updates, score 1.0)
01 10:02:00 valid epoch 001 | loss 8.0 | bleu 2.0 | num_updates 200
01 10:02:02 fairseq.checkpoint_utils Saved checkpoint b.pt (epoch 1 @ 200 updates, score 2.0)
01 10:03:00 valid epoch 001 | loss 7.0 | bleu 3.0 | num_updates 300
02 09:00:00 fairseq.trainer Loaded checkpoint last.pt (epoch 1 @ 100 updates)
02 09:00:30 valid {"epoch": 1, "valid_loss": "8.5", "valid_bleu": "1.5", "valid_num_updates": "150"}
02 09:00:40 fairseq.checkpoint_utils Saved checkpoint c.pt (epoch 1 @ 160 updates, score None)
02 09:00:50 train_inner epoch 001: 9 / 99 loss=8.1, num_updates=170, wall=0 | 0:01:00 left
03 08:00:00 fairseq.trainer Loaded checkpoint last.pt (epoch 1 @ 160 updates)
03 08:00:20 valid epoch 001 | loss 7.5 | bleu 2.5 | best_bleu 9.9 | num_updates 200
03 08:00:25 valid1 epoch 001 | loss 1.0 | bleu 99.0 | num_updates 200
"""


def test_a_resumed_runs_curve_leaves_out_undone_work_and_the_wait(tmp_path):
    log = re.sub(r"(?m)^(\S+ \S+) (\S+) ", r"2025-03-\1 | INFO | \2 | ", LOG)
    (tmp_path / "train.log").write_text(log)
    history = History.read(tmp_path)
    points = [(v.update, v.seconds, v.scores["bleu"]) for v in history.validations]
    assert points == [(100, 60, 1.0), (150, 92, 1.5), (200, 122, 2.5)]
    assert (history.updates, history.seconds, history.finished) == (200, 127, False)
    (tmp_path / "train.log").write_text(log[log.index("2025-03-03") :])  # its beginning is lost
    assert [(v.update, v.seconds) for v in History.read(tmp_path).validations] == [(200, None)]
