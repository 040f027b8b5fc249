/* Plugins, RDMA ports and interfaces, as the library's own code sees and chooses them. */
#include "checks.h"
#include "findings.h"

#include "driver/cuda.h"
#include "io/tls_context.h"
#include "transport/net/carrier_select.h"
#include "transport/net/require_encryption.h"
#include "transport/net/unsupported_fabric.h"
#include "transport/plugin/load.h"
#include "transport/verbs/adapter.h"
#include "transport/verbs/port_scan.h"
#include "weft/encryption.h"
#include "weft/log.h"

#include <arpa/inet.h>
#include <glob.h>
#include <string.h>

static void show_port(const struct weft_verbs_port *port)
{
    char gid[INET6_ADDRSTRLEN];

    inet_ntop(AF_INET6, port->address.gid.raw, gid, sizeof gid);
    doctor_findings_fact("%s:%u: %s, %g Gb/s, MTU %d, GID %u (%s)", port->device, port->number,
                         port->address.fabric == WEFT_VERBS_ROCE ? "RoCE" : "InfiniBand",
                         port->rate / 1000.0, 128 << port->address.mtu, port->gid_index, gid);
}

static void show_device(struct ibv_device *device)
{
    struct weft_verbs_host host;

    weft_verbs_scan((struct ibv_device *[]){device, NULL}, &host);
    for (int i = 0; i < host.count; i++)
        show_port(&host.ports[i]);
    if (host.count == 0)
        doctor_findings_fact("%s: not used: %s", device->name,
                             host.has_adapter ? host.why_not : "it is not InfiniBand or RoCE");
}

/* Returns whether there is an adapter, usable or not. */
static bool show_devices(void)
{
    glob_t found;
    int count = 0;

    if (!weft_verbs_load()) {
        struct ibv_device **devices = weft_ibv.get_device_list(&count);
        for (int i = 0; devices && i < count; i++)
            show_device(devices[i]);
        if (devices)
            weft_ibv.free_device_list(devices);
    }
    if (count == 0 && glob("/sys/class/infiniband/*", 0, NULL, &found) == 0) {
        doctor_findings_problem("the kernel has %s, but libibverbs does not show it; install "
                                "libibverbs1 and ibverbs-providers, and for Docker pass `--device "
                                "/dev/infiniband`",
                                found.gl_pathv[0]);
        globfree(&found);
    }
    return count > 0;
}

static void show_choice(const struct weft_net_self *self, const struct weft_verbs_host *host,
                        const struct weft_carrier_offer *offer)
{
    enum weft_pci_distance distance = WEFT_PCI_ANYWHERE;
    double rate = 0;

    for (const struct weft_verbs_port *port = host->ports; port < host->ports + host->count; port++)
        if (port->is_own) {
            distance = port->distance;
            rate += port->rate / 1000.0;
        }
    if (!self->gpu_bus) {
        doctor_findings_fact("picks %s for a host's first rank, %g Gb/s", offer->device, rate);
        return;
    }
    bool is_near = distance <= weft_config_number(WEFT_SETTING_GDR_LEVEL);
    bool may_read = weft_config_number(WEFT_SETTING_GDR_READ);

    doctor_findings_fact("picks %s for GPU %d, %g Gb/s on rail %u, at distance %s, %s",
                         offer->device, self->local_rank, rate,
                         offer->rail.number % WEFT_NET_RAIL_IS_SUBNET,
                         doctor_distance_names[distance],
                         offer->reaches_gpu ? "with GPUDirect"
                         : !may_read        ? "without GPUDirect, because NCCL_NET_GDR_READ is 0"
                         : is_near          ? "without GPUDirect"
                                   : "which NCCL_NET_GDR_LEVEL says is too far for GPUDirect");
    if (is_near && may_read && !offer->reaches_gpu)
        doctor_findings_problem("an adapter cannot reach the memory of the GPU beside it; run "
                                "`modprobe nvidia_peermem`, or %s",
                                weft_config_number(WEFT_SETTING_DMABUF)
                                    ? "use rdma-core 34 and Linux 5.12 or later"
                                    : "unset NCCL_DMABUF_ENABLE");
}

/* As for one rank on each GPU. False, with the reason in the offer, if a rank has no port. */
static bool choose_ports(const struct doctor_machine *machine, struct weft_carrier_offer *offer)
{
    struct weft_verbs_host host;

    for (int rank = 0; rank == 0 || rank < machine->gpus; rank++) {
        struct weft_net_self self = {.rank = WEFT_NO_RANK,
                                     .nranks = 1,
                                     .local_rank = rank,
                                     .gpu_bus = machine->gpus ? machine->buses[rank] : NULL};
        void *carrier;

        weft_verbs_find_ports(&self, false, &host, offer);
        if (weft_carrier_verbs.open(&self, offer, &carrier) != WEFT_OK)
            snprintf(offer->why_not, sizeof offer->why_not, "an adapter does not start");
        if (!carrier)
            return false;
        weft_carrier_verbs.close(carrier);
        show_choice(&self, &host, offer);
    }
    if (machine->gpus > 1 && host.count > 1)
        doctor_findings_fact("%s",
                             offer->rail.is_apart
                                 ? "takes the rails not to be joined, so a send to another "
                                   "rail leaves by this host's adapter on that rail"
                                 : "takes the rails to be joined, unless a connection between "
                                   "two fails; NCCL_CROSS_NIC=0 says that they are not");
    return true;
}

/* As for one rank on each GPU. A plugin that fails is a warning of the library's. */
static bool choose_plugin(const struct doctor_machine *machine, struct weft_carrier_offer *offer)
{
    struct weft_plugin_choice choice;

    for (int rank = 0; rank == 0 || rank < machine->gpus; rank++) {
        struct weft_net_self self = {.rank = WEFT_NO_RANK,
                                     .local_rank = rank,
                                     .gpu_bus = machine->gpus ? machine->buses[rank] : NULL};

        if (!weft_plugin_choose(&self, &choice, offer))
            return false;
        if (self.gpu_bus)
            doctor_findings_fact("picks %s for GPU %d, at distance %s, %s GPUDirect", offer->device,
                                 rank, doctor_distance_names[choice.distance],
                                 offer->reaches_gpu ? "with" : "without");
        else
            doctor_findings_fact("picks %s for a host's first rank", offer->device);
    }
    doctor_findings_fact("picks the plugin %s between hosts, if every rank has it", choice.path);
    return true;
}

/* A plugin may need a CUDA context to start. The doctor keeps none, since a GPU may be exclusive.
 */
static bool start_plugin(const struct doctor_machine *machine, struct weft_carrier_offer *offer)
{
    CUcontext context;
    bool is_retained =
        machine->gpus > 0 && weft_cuda.DevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS;
    bool is_current = is_retained && weft_cuda.CtxPushCurrent(context) == CUDA_SUCCESS;
    bool found = choose_plugin(machine, offer);

    if (is_current)
        weft_cuda.CtxPopCurrent(&context);
    if (is_retained)
        weft_cuda.DevicePrimaryCtxRelease(0);
    return found;
}

void doctor_rdma(struct doctor_machine *machine)
{
    struct weft_carrier_offer offer;
    uint8_t wanted = WEFT_CARRIER_ANY;

    doctor_findings_section("RDMA");
    if (weft_encryption_prepare() != WEFT_OK)
        return;
    if (weft_tls_has_key()) {
        if (weft_carrier_prefer_encrypted(&(struct weft_net_self){.rank = WEFT_NO_RANK}, &wanted) ==
            WEFT_OK)
            doctor_findings_fact(
                "picks TCP between hosts, because WEFT_KEY_FILE turns on encryption");
        return;
    }
    weft_carrier_read_preference(&(struct weft_net_self){.rank = WEFT_NO_RANK}, &wanted);
    if (wanted == WEFT_CARRIER_TCP) {
        doctor_findings_fact("picks TCP between hosts, because NCCL_NET is Socket");
        return;
    }
    if (wanted != WEFT_CARRIER_VERBS) {
        machine->has_plugin = start_plugin(machine, &offer);
        if (machine->has_plugin)
            return;
        if (wanted == WEFT_CARRIER_PLUGIN) {
            doctor_findings_problem("NCCL_NET names a plugin's network, but %s; check "
                                    "NCCL_NET_PLUGIN, or use IB or Socket",
                                    offer.why_not);
            return;
        }
        doctor_findings_fact("uses no network plugin: %s", offer.why_not);
    }
    bool is_wanted = !weft_config_number(WEFT_SETTING_IB_DISABLE);
    bool has_adapter = is_wanted && show_devices();
    machine->has_verbs = choose_ports(machine, &offer);
    if (machine->has_verbs) {
        doctor_findings_fact(
            "picks verbs between hosts, if every rank has a port on the same fabric");
        return;
    }
    const char *unused = is_wanted ? weft_unsupported_fabric_find("") : NULL;
    if (wanted == WEFT_CARRIER_VERBS)
        doctor_findings_problem("NCCL_NET=IB rules out TCP, but %s; unset it to use TCP",
                                offer.why_not);
    else if (unused)
        doctor_findings_problem(
            "this machine has %s, which needs a plugin; put aws-ofi-nccl's "
            "libnccl-net.so on the library path, or set NCCL_NET=Socket to accept TCP",
            unused);
    else if (has_adapter)
        doctor_findings_problem("hosts would use TCP, because %s; or set NCCL_NET=Socket to accept "
                                "that",
                                offer.why_not);
    else
        doctor_findings_fact("picks TCP between hosts, because %s", offer.why_not);
}

static void list_interfaces(void)
{
    struct ifaddrs *interfaces;
    char text[INET6_ADDRSTRLEN];

    if (getifaddrs(&interfaces) != 0)
        return;
    for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next) {
        int family = at->ifa_addr ? at->ifa_addr->sa_family : AF_UNSPEC;
        if (family == AF_INET)
            inet_ntop(family, &((struct sockaddr_in *)at->ifa_addr)->sin_addr, text, sizeof text);
        else if (family == AF_INET6)
            inet_ntop(family, &((struct sockaddr_in6 *)at->ifa_addr)->sin6_addr, text, sizeof text);
        else
            continue;
        doctor_findings_fact("%s: %s%s", at->ifa_name, text,
                             at->ifa_flags & IFF_UP ? "" : ", down");
    }
    freeifaddrs(interfaces);
}

void doctor_interfaces(void)
{
    struct weft_endpoint endpoint;
    char filter[WEFT_SETTING_TEXT_MAX], name[IF_NAMESIZE], text[INET6_ADDRSTRLEN];

    doctor_findings_section("Interfaces");
    list_interfaces();
    if (weft_address_find(false, &endpoint) != WEFT_OK)
        return;
    doctor_findings_fact("picks these, which other ranks try in order, %s",
                         *weft_config_text(WEFT_SETTING_SOCKET_IFNAME, filter)
                             ? "as NCCL_SOCKET_IFNAME says:"
                             : "with IPv4 first and container bridges last:");
    for (unsigned i = 0; i < endpoint.count; i++) {
        const struct weft_address *address = &endpoint.addresses[i];
        inet_ntop(address->length == WEFT_IPV4_BYTES ? AF_INET : AF_INET6, address->bytes, text,
                  sizeof text);
        doctor_findings_fact("  %s: %s%s", weft_address_interface(address, name), text,
                             i + 1 == endpoint.count ? ", for ranks on this host" : "");
    }
}
