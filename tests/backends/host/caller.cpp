// Calls the descriptor function of test_tensix_descriptor.py's kernel, and prints what it builds or throws.

#include <cstdio>

#include "k_descriptor.cpp"

using namespace tt::tt_metal;

struct Call {
    IDevice device;
    Tensor x{{1000}, {70, 40}, {70, 40}, Layout::ROW_MAJOR};
    Tensor w{{2000, 2048, BufferType::L1}, {40, 64}, {64, 64}};
    Tensor bias{{3000}, {64}, {32, 64}};
    Tensor y{{4000, 2048, BufferType::L1, TensorMemoryLayout::HEIGHT_SHARDED, {{{0, 0}, {2, 0}}, {32, 64}}}, {70, 64}, {96, 64}};
    Tensor h{{5000}, {70, 64}, {96, 64}};
    tkc::k::Scalars scalars{.alpha = 3};

    auto describe() const {
        return tkc::k::describe_programs(device, {.x = x, .w = w, .bias = bias, .y = y, .h = h}, scalars, "folder");
    }
};

template <typename... Numbers>
void line(const std::string& what, const CoreRangeSet& cores, Numbers... numbers) {
    printf("%s %zu %zu", what.c_str(), cores.end.x + 1, cores.end.y + 1);
    (printf(" %u", static_cast<uint32_t>(numbers)), ...);
    puts("");
}

void print(const ProgramDescriptor& program) {
    for (const auto& cb : program.cbs) {
        const auto& page = cb.format_descriptors.at(0);
        line("buffer", cb.core_ranges, page.buffer_index, page.data_format, page.page_size, cb.total_size);
        if (cb.buffer) printf("on %u\n", cb.buffer->address());
    }
    for (const auto& semaphore : program.semaphores) line("semaphore", semaphore.core_ranges, semaphore.id);
    for (const auto& kernel : program.kernels) {
        line(kernel.kernel_source, kernel.core_ranges, kernel.config.index());
        for (const auto& column : kernel.core_ranges.parts) printf("column %zu\n", column.start.x);
        if (const auto* own = std::get_if<DataMovementConfigDescriptor>(&kernel.config)) {
            printf("processor %d noc %d\n", static_cast<int>(own->processor), own->noc);
        }
        for (const auto& [name, value] : kernel.defines) {
            if (name != "TKC_REVISION") printf("define %s %s\n", name.c_str(), value.c_str());
        }
        for (uint32_t word : kernel.compile_time_args) printf("constant %u\n", word);
        for (uint32_t word : kernel.common_runtime_args) printf("argument %u\n", word);
        if (const auto* compute = std::get_if<ComputeConfigDescriptor>(&kernel.config)) {
            printf("compute %d %d\n", static_cast<int>(compute->math_fidelity), compute->fp32_dest_acc_en);
            for (size_t n = 0; n < compute->unpack_to_dest_mode.size(); ++n) {
                if (compute->unpack_to_dest_mode[n] != UnpackToDestMode::Default) printf("direct %zu\n", n);
            }
        }
    }
}

void refuse(void (*spoil)(Call&)) {
    Call call;
    try {
        spoil(call);
        call.describe();
        puts("accepted");
    } catch (const std::invalid_argument& refusal) {
        puts(refusal.what());
    }
}

int main() {
    for (const auto& program : Call{}.describe()) print(program);
    puts("");
    refuse([](Call& call) { call.device.kind = tt::ARCH::WORMHOLE_B0; });
    refuse([](Call& call) { call.device.grid = {1, 1}; });
    refuse([](Call& call) { call.x.order = Layout::TILE; });
    refuse([](Call& call) { call.x.padded = {70, 64}; });
    refuse([](Call& call) { call.x.memory.dealing = TensorMemoryLayout::HEIGHT_SHARDED; });
    refuse([](Call& call) { call.w.memory.place = BufferType::DRAM; });
    refuse([](Call& call) { call.w.format = tt::DataFormat::Float32; });
    refuse([](Call& call) { call.w.memory.page_bytes = 1024; });
    refuse([](Call& call) { call.w.spec.own.transposed = true; });
    refuse([](Call& call) { call.y.shape = {69, 64}; });
    refuse([](Call& call) { call.y.padded = {128, 64}; });
    refuse([](Call& call) { call.y.memory.shards.sizes = {64, 64}; });
    refuse([](Call& call) { call.y.memory.shards.cores = {{0, 0}, {0, 2}}; });
    refuse([](Call& call) { call.bias.memory = call.h.memory; });
    refuse([](Call& call) { call.y.memory.start = call.w.memory.start; });
    refuse([](Call& call) { call.y.memory.start = call.w.memory.start + 500; });
    refuse([](Call& call) { call.scalars = {}; });
    refuse([](Call& call) { call.device.lowest = 101000; });
    refuse([](Call& call) {
        tkc::k::describe_program(1, call.device, {.x = call.x, .w = call.w, .bias = call.bias, .y = call.y}, call.scalars, "");
    });
    refuse([](Call&) { setenv("TT_MM_THROTTLE_PERF", "6", true); });
}
