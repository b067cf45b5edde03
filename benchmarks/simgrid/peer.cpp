// Runs pinned flows on SimGrid and prints the engine's seconds, then each flow's finish time.
// Input: the numbers of hosts, links, flows, parts and waits; each link's bytes per second; each wait as an earlier and
// a later part; then for each flow its source, target, bytes, part, delay, number of links, and those links.
// A flow starts its delay after the parts that its own waits for. Flows between the same two hosts must share a route.
#include <simgrid/kernel/Timer.hpp>
#include <simgrid/s4u.hpp>
#include <simgrid/version.h>

#include <chrono>
#include <cstdio>
#include <iostream>
#include <set>
#include <unordered_map>

namespace sg = simgrid::s4u;

#if SIMGRID_VERSION_MAJOR >= 4
using Completing = sg::Comm;
const std::vector<std::string> PRECISE = {"precision/work-amount:1e-9", "precision/timing:1e-12"};
sg::NetZone* full_zone(sg::Engine& engine) { return engine.get_netzone_root(); }
#else
using Completing = sg::Activity;
const std::vector<std::string> PRECISE = {"maxmin/precision:1e-9", "surf/precision:1e-12"};
sg::NetZone* full_zone(sg::Engine&) { return sg::create_full_zone("fabric"); }
#endif

struct Flow {
  size_t source, target, part;
  double bytes, delay, finish = -1;
  sg::CommPtr comm;
};

struct Part {
  std::vector<Flow*> flows;
  std::vector<Part*> followers;
  size_t waits = 0, unfinished = 0;
};

std::vector<sg::Host*> hosts;
std::unordered_map<const sg::Activity*, Flow*> flow_of;

void start(Flow* flow) {
  flow->comm = sg::Comm::sendto_async(hosts[flow->source], hosts[flow->target], flow->bytes);
  flow_of[flow->comm.get()] = flow;
}

void open(const Part& part) {
  for (auto* flow : part.flows) {
    if (flow->delay > 0)
      simgrid::kernel::timer::Timer::set(sg::Engine::get_clock() + flow->delay, [flow] { start(flow); });
    else
      start(flow);
  }
}

int main(int argc, char** argv) {
  sg::Engine engine(&argc, argv);
  for (const auto& setting : PRECISE) sg::Engine::set_config(setting);
  size_t host_count, link_count, flow_count, part_count, wait_count;
  std::cin >> host_count >> link_count >> flow_count >> part_count >> wait_count;

  auto* zone = full_zone(engine);
  for (size_t i = 0; i < host_count; i++) hosts.push_back(zone->create_host("h" + std::to_string(i), 1e9)->seal());
  std::vector<sg::Link*> links;
  for (size_t i = 0; i < link_count; i++) {
    double bytes_per_s;
    std::cin >> bytes_per_s;
    links.push_back(zone->create_link("l" + std::to_string(i), bytes_per_s)->set_latency(0)->seal());
  }
  std::vector<Part> parts(part_count);
  for (size_t earlier, later; wait_count-- && std::cin >> earlier >> later; parts[later].waits++)
    parts[earlier].followers.push_back(&parts[later]);
  std::vector<Flow> flows(flow_count);
  std::set<std::pair<size_t, size_t>> routed;
  for (auto& flow : flows) {
    size_t length, link;
    std::cin >> flow.source >> flow.target >> flow.bytes >> flow.part >> flow.delay >> length;
    parts[flow.part].flows.push_back(&flow);
    parts[flow.part].unfinished++;
    std::vector<sg::LinkInRoute> route;
    while (length-- && std::cin >> link) route.emplace_back(links[link]);
    if (routed.emplace(flow.source, flow.target).second)
      zone->add_route(hosts[flow.source]->get_netpoint(), hosts[flow.target]->get_netpoint(), nullptr, nullptr, route,
                      false);
  }
  zone->seal();

  Completing::on_completion_cb([&](const Completing& done) {
    auto* flow = flow_of.at(&done);
    flow->finish = sg::Engine::get_clock();
    if (--parts[flow->part].unfinished == 0)
      for (auto* follower : parts[flow->part].followers)
        if (--follower->waits == 0) open(*follower);
  });
  for (const auto& part : parts)
    if (part.waits == 0) open(part);

  auto started = std::chrono::steady_clock::now();
  engine.run();
  std::printf("%.9f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count());
  for (const auto& flow : flows) std::printf("%.17g\n", flow.finish);
  std::fflush(stdout);
  std::_Exit(0);
}
