# No figure here was measured with collbench on these cards. The floors for copies and collectives come from PCIe's
# arithmetic and from other vendors' Gen5 cards. Once one machine is known to be good, prefer `collbench baseline`.
name: 16 x AMD Radeon AI PRO R9600D on PCIe Gen5
cards: {value: 16, basis: derived, source: the server's design}
link: {value: gen5 x16, basis: published, source: AMD's specification of the card}
uplink: {value: gen5 x16, if-present: true, basis: derived, source: as wide as one card}
p2p:
  any: {value: 31, basis: derived, source: the floor across sockets}
  PIX: {value: 45, if-present: true, basis: derived, source: "85% of 53.1, the limit of Gen5 x16 with 128-byte payloads"}
  PXB: {value: 45, if-present: true, basis: derived, source: the same through several switches}
  PHB: {value: 42, if-present: true, basis: derived, source: "80% of 53.1, through a root complex"}
  NODE: {value: 42, if-present: true, basis: derived, source: "80% of 53.1, through a root complex"}
  SYS: {value: 31, if-present: true, basis: derived, source: "80% of 39, the least reported across sockets on NVIDIA Gen5 cards"}
asymmetry-percent: {value: 15, basis: derived, source: "above 11.6, the worst of 18 healthy public matrices"}
host-copy: {value: 42, basis: derived, source: "80% of 53.1"}
tiers:
  switch: {value: 30, if-present: true, basis: derived, source: "80% of 37, reported for 8 NVIDIA Gen5 cards"}
  socket: {value: 22, if-present: true, basis: measured-elsewhere, source: the slowest reported all-reduce of 8 NVIDIA Gen5 cards}
  machine: {value: 17, basis: derived, source: "80% of 22, for the hop between sockets"}
tier-sizes:
  4: {value: 22, basis: derived, source: the floor of 8 cards}
  8: {value: 22, basis: measured-elsewhere, source: the slowest reported all-reduce of 8 NVIDIA Gen5 cards}
gemm:
  fp16: {value: 76, basis: derived, source: "90% of ROCm Validation Suite's target of 85; working cards gave 81 to 87"}
  fp8: {value: 144, basis: derived, source: "90% of ROCm Validation Suite's target of 160; working cards gave 159 to 163"}
  int8: {value: 120, basis: published, source: "ROCm Validation Suite's target for the R9600D, 4096^3 T/N"}
memory: {value: 448, basis: derived, source: "70% of the published 640 GB/s"}
