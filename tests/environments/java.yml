# For Hadoop and Spark, on a machine that lacks Maven or a JDK from 17 to 21.
channels: [conda-forge, nodefaults]
dependencies:
  - maven=3.9
  - openjdk=17
