// Runs pinned flows on SimGrid and prints the engine's seconds, then each flow's finish time.
// Input: the numbers of hosts, links and flows; each link's bytes per second; then for each flow its source, target,
// bytes, number of links, and those links. Flows between the same two hosts must share a route.
#include <simgrid/s4u.hpp>

#include <chrono>
#include <cstdio>
#include <iostream>
#include <set>
#include <unordered_map>

namespace sg = simgrid::s4u;

struct Flow {
  size_t source, target;
  double bytes;
};

int main(int argc, char** argv) {
  sg::Engine engine(&argc, argv);
  size_t host_count, link_count, flow_count;
  std::cin >> host_count >> link_count >> flow_count;

  auto* zone = sg::create_full_zone("fabric");
  std::vector<sg::Host*> hosts;
  for (size_t i = 0; i < host_count; i++) hosts.push_back(zone->create_host("h" + std::to_string(i), 1e9)->seal());
  std::vector<sg::Link*> links;
  for (size_t i = 0; i < link_count; i++) {
    double bytes_per_s;
    std::cin >> bytes_per_s;
    links.push_back(zone->create_link("l" + std::to_string(i), bytes_per_s)->set_latency(0)->seal());
  }
  std::vector<Flow> flows(flow_count);
  std::set<std::pair<size_t, size_t>> routed;
  for (auto& flow : flows) {
    size_t length, link;
    std::cin >> flow.source >> flow.target >> flow.bytes >> length;
    std::vector<sg::LinkInRoute> route;
    while (length-- && std::cin >> link) route.emplace_back(links[link]);
    if (routed.emplace(flow.source, flow.target).second)
      zone->add_route(hosts[flow.source]->get_netpoint(), hosts[flow.target]->get_netpoint(), nullptr, nullptr, route,
                      false);
  }
  zone->seal();

  std::vector<double> finish(flow_count, -1);
  std::vector<sg::CommPtr> comms;
  std::unordered_map<const sg::Activity*, size_t> row;
  sg::Activity::on_completion_cb([&](const sg::Activity& done) { finish[row.at(&done)] = sg::Engine::get_clock(); });
  for (const auto& flow : flows) {
    comms.push_back(sg::Comm::sendto_async(hosts[flow.source], hosts[flow.target], flow.bytes));
    row[comms.back().get()] = comms.size() - 1;
  }

  auto started = std::chrono::steady_clock::now();
  engine.run();
  std::printf("%.9f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count());
  for (double time : finish) std::printf("%.17g\n", time);
  std::fflush(stdout);
  std::_Exit(0);
}
