# Ten unlike commodity nodes, standing in for those of Globa et al. (2019), whose figures are lost.
# They are the first ten systems of one node and at most 8 cores among the SPECpower_ssj2008 results,
# each named by its result (spec.org/power_ssj2008/results). The polynomial is our least-squares quartic
# through the measured power, and the speed is ssj_ops per core relative to the ten together.
name: pcpb
servers:
  # Fujitsu Siemens Computers PRIMERGY RX300 S3 (Intel Xeon L5335)
  - {name: 20071128-00001, count: 1, cores: 8, memory: 16, speed: 0.769, polynomial: [186.95, 106.89, -43.18, 15.24, -5.72]}
  # Fujitsu Siemens Computers PRIMERGY TX120 (Intel Xeon 3070)
  - {name: 20071128-00004, count: 1, cores: 2, memory: 4, speed: 1.208, polynomial: [66.93, 22.9, 47.31, -18.45, -9.74]}
  # Fujitsu Siemens Computers PRIMERGY TX150 S5 (Intel Xeon 3070)
  - {name: 20071128-00005, count: 1, cores: 2, memory: 4, speed: 1.201, polynomial: [90.87, 29.44, 22.34, 6.56, -18.06]}
  # Fujitsu Siemens Computers PRIMERGY TX150 S6 (Intel Xeon X3220)
  - {name: 20071128-00006, count: 1, cores: 4, memory: 8, speed: 1.097, polynomial: [80.01, 40.0, 82.65, -102.82, 32.07]}
  # Dell Inc. PowerEdge 2950 III (Intel Xeon E5440)
  - {name: 20071128-00013, count: 1, cores: 8, memory: 16, speed: 1.165, polynomial: [156.93, 162.75, -15.28, -35.84, 7.41]}
  # Intel Corp. Intel Platform SE7520AF2 Server Board (3.6 GHz/1M L2 Intel Xeon processor)
  - {name: 20071129-00015, count: 1, cores: 2, memory: 4, speed: 0.623, polynomial: [159.18, 99.99, 27.68, 95.17, -46.25]}
  # SuperMicro, Inc. Supermicro 6025B-TR+ (Intel Xeon processor 5160)
  - {name: 20071129-00016, count: 1, cores: 4, memory: 8, speed: 1.250, polynomial: [191.03, 107.64, -1.88, 13.12, -18.91]}
  # SuperMicro, Inc. Supermicro 6025B-TR+ (Intel Xeon processor L5335)
  - {name: 20071129-00017, count: 1, cores: 8, memory: 8, speed: 0.840, polynomial: [198.13, 73.26, 8.55, 8.62, -12.67]}
  # Colfax International CX2266-N2
  - {name: 20071129-00018, count: 1, cores: 4, memory: 16, speed: 0.731, polynomial: [164.73, 481.03, -1163.29, 1338.11, -545.18]}
  # Hewlett-Packard Company Proliant DL360 G5 (3.0 GHz, Intel Xeon processor E5450)
  - {name: 20071205-00021, count: 1, cores: 8, memory: 16, speed: 1.178, polynomial: [180.24, 93.07, 11.42, 67.1, -63.89]}
