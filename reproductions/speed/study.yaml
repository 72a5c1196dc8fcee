format: 1
title: Speed, beside Stable-Baselines3
tiers:
  cpu:
    cost: 6 minutes on two idle cores, 6 GB of memory and 6 GB of disk
  gpu:
    cost: 10 minutes on one H100 with 16 cores (estimated)
