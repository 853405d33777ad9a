## The daemon's own file, for `graphfeed serve --config`. A flag wins over its key.
## Relative paths start at this file's folder. Each key that is commented out shows an example value.

## A folder of stream files, or one file; local, hdfs:// or s3://.
streams: streams

## ---- `graphfeed reload` applies these ----

## For all trainers' slots together. A frame may take half of it. Default: a quarter of the memory.
# shared_memory_limit: 16GiB

## Each rank takes one connection.
max_connections: 512

## error, warn, info or debug.
log_level: info

## How often each moving run logs a `mix_report`.
report_interval: 60s

## How often stream files on HDFS or S3 are read again, and at most how often graphs' tables are listed.
poll_interval: 2s

## ---- These need a restart ----

## Prometheus metrics, at /metrics. Default: off.
# metrics: 127.0.0.1:9464

## text, json or journald. Default: journald under systemd, else text.
# log_format: json

## Threads that make batches. Default: the cores that the daemon may use.
# threads: 8

## Where to listen, and the group that may connect. Under systemd, graphfeed.socket decides both.
# socket: /run/graphfeed/graphfeed.sock
# socket_group: graphfeed

## Live runs and all runs' histories. Default: the unit's StateDirectory, else under ~/.local/state/graphfeed.
# state_dir: /var/lib/graphfeed

## Compiled graphs; put it on a fast local disk. Default: the unit's CacheDirectory, else ~/.cache/graphfeed.
# cache_dir: /var/cache/graphfeed

## Unused graphs are evicted when the cache is larger. Default: half of its size and its disk's free space together.
# cache_limit: 500GiB

## Heap for compiling a graph, which spills to disk beyond it. Default: 4GiB.
# memory_limit: 8GiB

# hdfs:
#   ## Holds core-site.xml and hdfs-site.xml. Default: $HADOOP_CONF_DIR.
#   config_dir: /etc/hadoop/conf
#   ## Whom to act as. Under Kerberos, a proxy user.
#   user: graphfeed
#   ## The Kerberos login.
#   principal: graphfeed/host.example.com@EXAMPLE.COM
#   keytab: /etc/graphfeed/graphfeed.keytab
#   ## How long a NameNode or a DataNode may be silent. Default: 10s.
#   timeout: 30s
