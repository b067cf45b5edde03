# Parts for wb.bill_of_materials, wb.optimize and wb.choose_fabric. Edit a copy, and pass its path as catalog=.
# Each figure's source is beside it. "Assumed" means that no figure was found. Leave watts out where they are not known.
version: 1
name: public list prices
currency: USD
note: >-
  These prices are not a quotation. They come from reseller listings of 2026 and from the cost calculator of MixNet
  (SIGCOMM 2025), and some are assumed. Replace them with your own quotes before you buy.

# Assumed. A fabric holds no floor plan, so a cable's length follows from where its ends are.
floor:
  hosts_per_rack: 4  # A leaf with no more hosts than this stands in their rack.
  in_rack_m: 2
  host_to_leaf_m: 20
  in_pod_m: 50
  between_pods_m: 100
  ports_per_host_module: 1  # A ConnectX card takes single-port modules; a DGX H100 takes twin ones.

# ports: how many there are at each rate in Gb/s. watts: typical, without optics.
switches:
  - name: QM8700
    ports: {200: 40, 100: 80}
    cages: 40
    rack_units: 1
    price: 14960
    source: "Ports and height: NetBox device-type library. Price: 40 of MixNet's 200G ports at 374. No watts found."
  - name: QM9700
    ports: {400: 64}
    cages: 32
    rack_units: 1
    watts: 747
    price: 38400
    source: "Ports: NVIDIA's manual. Height and watts: the same, second-hand. Price: an FS.com listing, second-hand; listings run from 30,923 to 53,448."
  - name: SN5600
    ports: {800: 64, 400: 128, 200: 256}
    cages: 64
    rack_units: 2
    watts: 940
    price: 55250
    source: "Ports: NVIDIA's manual. Height and watts: the same, second-hand. Price: a NADDOD listing, second-hand; listings run to 89,445."
  - name: Q3400-RA
    ports: {800: 144}
    cages: 72
    rack_units: 4
    watts: 2900
    price: 129999
    source: "Ports, height and watts: NVIDIA's manual, second-hand. Price: a NADDOD listing, second-hand."

# gbps: the fastest link that it carries. The cheapest way to span each length is used. watts: for both ends.
cables:
  - name: passive copper
    gbps: 800
    reach_m: 2
    watts: 0.2
    price: 200
    source: "Reach and watts: NVIDIA's LinkX guide. Price: assumed."
  - name: active copper
    gbps: 800
    reach_m: 5
    watts: 3
    price: 500
    source: "Reach and watts (of an 800G end): NVIDIA's LinkX guide. Price: assumed."
  - name: fibre
    gbps: 800
    reach_m: 2000
    optical: true  # It needs a transceiver at each end, which sets the reach.
    watts: 0
    price: 0
    price_per_m: 0.3
    source: "Price: MixNet."

# ports: the links that one module carries, each of up to gbps. A switch takes modules that fill its cages.
transceivers:
  - {name: 100G module, gbps: 100, ports: 1, reach_m: 100, price: 99, source: "Price: MixNet. Reach: assumed. No watts found."}
  - name: 200G module
    gbps: 200
    ports: 1
    reach_m: 100
    watts: 6
    price: 239
    source: "Price: MixNet. Watts: the most for an end of an active HDR cable, in NVIDIA's cabling guide. Reach: assumed."
  - {name: 200G module as 2 x 100G, gbps: 100, ports: 2, reach_m: 100, watts: 6, price: 239, source: "Assumed as the 200G module."}
  - {name: 400G SR4, gbps: 400, ports: 1, reach_m: 50, watts: 8, price: 659, source: "Reach and watts: NVIDIA. Price: MixNet's 400G."}
  - {name: 400G DR4, gbps: 400, ports: 1, reach_m: 100, watts: 9, price: 659, source: "Reach and watts: NVIDIA. Price: MixNet's 400G."}
  - {name: twin-port 2 x 400G SR4, gbps: 400, ports: 2, reach_m: 50, watts: 15, price: 1399, source: "Reach and watts: NVIDIA. Price: MixNet's 800G."}
  - {name: twin-port 2 x 400G DR4, gbps: 400, ports: 2, reach_m: 100, watts: 17, price: 1399, source: "Reach and watts: NVIDIA. Price: MixNet's 800G."}
  - {name: 800G module as 4 x 200G, gbps: 200, ports: 4, reach_m: 100, watts: 17, price: 1399, source: "Assumed as the twin-port DR4."}
  - {name: 800G module, gbps: 800, ports: 1, reach_m: 100, watts: 17, price: 1399, source: "Price: MixNet. Reach and watts: assumed as the twin-port DR4."}
  - {name: twin-port 2 x 800G, gbps: 800, ports: 2, reach_m: 100, watts: 34, price: 2798, source: "Assumed as two 800G modules."}

# gbps: all its ports together.
nics:
  - {name: 100G NIC, gbps: 100, price: 659, source: "Price: MixNet. No watts found."}
  - {name: 200G NIC, gbps: 200, price: 1079, source: "Price: MixNet. No watts found."}
  - {name: 400G NIC, gbps: 400, price: 1499, source: "Price: MixNet. No watts found."}
  - {name: 800G NIC, gbps: 800, price: 2248, source: "Price: MixNet. No watts found."}
