# Which fabric to buy for 64 hosts that compute for half a second between all-reduces. The job is synthetic.
study: 1
report: buying
hosts: 64
workload: {collective: all_reduce, size: 4GB, compute_s: 0.5}
switches: [QM9700, SN5600]
tapers: [1:1, 3:1, 7:1]
