// ---- The data and the reference ----
//
// Both sources hold -1, 0 and 1, so sparse that every sum is an integer within +-256, which all four
// types hold. So a correct engine gives the same values in any order of summation.

const uint64_t kValueBytes = kType == F64 ? 8 : kType == F32 ? 4 : 2;

int64_t plane_size(Operand operand) {
    int64_t size = 1;
    for (size_t axis = 2; axis < kDims[operand].size(); axis++) size *= kDims[operand][axis];
    return size;
}

const int64_t kPlane[3] = {plane_size(X), plane_size(W), plane_size(Y)};
const int64_t kGroups = kDims[X][1] / kDims[W][1];

uint64_t elements(Operand operand) { return kDims[operand][0] * kDims[operand][1] * kPlane[operand]; }

// Where a tensor's values lie. An index counts them in NCHW order, which the reference works in.
class View {
  public:
    const Sizes dims, strides;

    View(const Task& task, Operand operand) : dims(kDims[operand]), strides(task.strides[operand]) {
        int64_t step = 1;
        for (size_t axis = dims.size(); axis-- > 0; step *= dims[axis]) {
            if (dims[axis] == 1) continue;
            axes_.push_back({dims[axis], strides[axis], step});
            is_nchw_ &= strides[axis] == step;
        }
        std::sort(axes_.begin(), axes_.end(), [](const Axis& a, const Axis& b) { return a.stride > b.stride; });
    }

    uint64_t bytes() const {
        uint64_t extent = 1;
        for (const Axis& axis : axes_) extent += (axis.size - 1) * axis.stride;
        return extent * kValueBytes;
    }

    int64_t offset_of(int64_t index) const {
        if (is_nchw_) return index;
        int64_t offset = 0;
        for (const Axis& axis : axes_) offset += index / axis.step % axis.size * axis.stride;
        return offset;
    }

    // -1 in a gap between the values.
    int64_t index_at(int64_t offset) const {
        if (is_nchw_) return offset;
        int64_t index = 0;
        for (const Axis& axis : axes_) {
            const int64_t along = std::min(offset / axis.stride, axis.size - 1);
            offset -= along * axis.stride;
            index += along * axis.step;
        }
        return offset == 0 ? index : -1;
    }

  private:
    struct Axis {
        int64_t size, stride, step;  // the step is in the index
    };

    std::vector<Axis> axes_;
    bool is_nchw_ = true;
};

int value_at(const Pattern& pattern, uint64_t offset) {
    uint32_t x = uint32_t(offset) ^ pattern.key0;
    x = (x ^ (x >> 16)) * 0x7feb352du;
    x += uint32_t(offset >> 32) * 0x9e3779b9u + pattern.key1;
    x = (x ^ (x >> 15)) * 0x846ca68bu;
    x ^= x >> 16;
    return x >= pattern.threshold ? 0 : x & 1 ? -1 : 1;
}

// Writes -1, 0 or 1.
void encode(int value, uint8_t* to) {
    const uint64_t one[] = {0x3c00, 0x3f80, 0x3f800000, 0x3ff0000000000000};
    const uint64_t bits = (value != 0) * one[kType] | uint64_t(value < 0) << (8 * kValueBytes - 1);
    std::memcpy(to, &bits, kValueBytes);
}

double decode(const uint8_t* from) {
    uint64_t bits = 0;
    std::memcpy(&bits, from, kValueBytes);
    if (kType == F16) {
        const int exponent = bits >> 10 & 31, fraction = bits & 1023;
        const double size = exponent == 31  ? (fraction ? NAN : INFINITY)
                            : exponent == 0 ? fraction / 16777216.0
                                            : (1024 + fraction) * double(1u << exponent) / 33554432.0;
        return bits >> 15 ? -size : size;
    }
    if (kType == Bf16) bits <<= 16;
    float single;
    double wide;
    std::memcpy(&single, &bits, sizeof single);
    std::memcpy(&wide, &bits, sizeof wide);
    return kType == F64 ? wide : single;
}

// Calls work(0) to work(count - 1) on all cores.
template <typename Work>
void in_parallel(uint64_t count, const Work& work) {
    const uint64_t block = count / 1024 + 1;
    std::atomic<uint64_t> next(0);
    std::vector<std::thread> threads(std::max(1u, std::thread::hardware_concurrency()));
    for (std::thread& thread : threads) {
        thread = std::thread([&] {
            for (uint64_t first; (first = next.fetch_add(block)) < count;) {
                for (uint64_t index = first; index < std::min(count, first + block); index++) work(index);
            }
        });
    }
    for (std::thread& thread : threads) thread.join();
}

struct Expected {
    double value, tolerance;
};

// The direct convolution, computed when it is first needed.
class Reference {
  public:
    explicit Reference(const Task& task) : task_(task) {}

    Expected expected(uint64_t index, uint64_t offset) {
        if (result_.empty()) compute();
        const Epilogue& epilogue = task_.epilogue;
        const double scaled = epilogue.alpha * result_[index];
        if (!epilogue.is_fused && epilogue.beta == 0) return {scaled, epilogue.rounding * std::fabs(scaled)};

        const double kept = epilogue.beta * value_at(epilogue.old, offset);
        const int residual = value_at(epilogue.residual, offset);
        const int bias = value_at(epilogue.bias, index / kPlane[task_.result] % kDims[task_.result][1]);
        const double total = scaled + kept + residual + bias;
        return {epilogue.has_relu ? std::max(total, 0.0) : total,
                epilogue.rounding * (std::fabs(scaled) + std::fabs(kept) + std::abs(residual) + std::abs(bias))};
    }

  private:
    // Along one axis, a tap of the kernel links y[first..end) to x[y * stride + shift].
    struct Tap {
        int64_t index, first, end, shift;
    };

    struct Axis {
        int64_t x = 1, w = 1, y = 1, stride = 1;
        std::vector<Tap> taps = {Tap{0, 0, 1, 0}};
    };

    static Axis describe_axis(size_t index) {
        Axis axis;
        axis.x = kDims[X][index + 2], axis.w = kDims[W][index + 2], axis.y = kDims[Y][index + 2];
        axis.stride = kStride[index];
        axis.taps.clear();
        for (int64_t tap = 0; tap < axis.w; tap++) {
            const int64_t shift = tap * kDilation[index] - kPadBefore[index];
            auto reaching = [&](int64_t x) { return x <= shift ? 0 : (x - shift - 1) / axis.stride + 1; };
            const int64_t first = reaching(0), end = std::min(axis.y, reaching(axis.x));
            if (first < end) axis.taps.push_back({tap, first, end, shift});
        }
        return axis;
    }

    void compute() {
        for (size_t index = 0; index < kStride.size(); index++) {
            axes_[3 - kStride.size() + index] = describe_axis(index);
        }
        for (int source : {0, 1}) {
            const Operand operand = task_.sources[source];
            sources_[operand].resize(elements(operand));
            const View view(task_, operand);
            in_parallel(elements(operand), [&](uint64_t index) {
                sources_[operand][index] = value_at(task_.patterns[source], view.offset_of(index));
            });
        }
        result_.resize(elements(task_.result));
        const int64_t batch = kDims[X][0], inputs = kDims[W][1], outputs = kDims[W][0] / kGroups;
        const Sizes& dims = kDims[task_.result];
        // Each plane of the result belongs to one thread.
        in_parallel(dims[0] * dims[1], [&](uint64_t plane) {
            const int64_t a = plane / dims[1], b = plane % dims[1];
            if (task_.operation == Fwd) {
                for (int64_t c = 0; c < inputs; c++) add_products(a, b / outputs, b, c);
            } else if (task_.operation == Dgrad) {
                const int64_t group = b / inputs, c = b % inputs;
                for (int64_t k = 0; k < outputs; k++) add_products(a, group, group * outputs + k, c);
            } else {
                for (int64_t n = 0; n < batch; n++) add_products(n, a / outputs, a, b);
            }
        });
    }

    // All products of sample n that link input channel c of a group to output channel k.
    void add_products(int64_t n, int64_t group, int64_t k, int64_t c) {
        const Axis &D = axes_[0], &H = axes_[1], &L = axes_[2];
        const int64_t inputs = kDims[W][1];
        const int64_t x_plane = (n * kGroups + group) * inputs + c, y_plane = n * kDims[Y][1] + k;
        for (const Tap& d : D.taps) for (const Tap& h : H.taps) for (const Tap& l : L.taps) {
            const int64_t w = (((k * inputs + c) * D.w + d.index) * H.w + h.index) * L.w + l.index;
            if (task_.operation != Wgrad && sources_[W][w] == 0) continue;
            for (int64_t i = d.first; i < d.end; i++) for (int64_t j = h.first; j < h.end; j++) {
                const int64_t x_row = (x_plane * D.x + i * D.stride + d.shift) * H.x + j * H.stride + h.shift;
                const int64_t y_row = (y_plane * D.y + i) * H.y + j;
                const int64_t x = x_row * L.x + l.first * L.stride + l.shift, y = y_row * L.y + l.first;
                add_row(x, w, y, l.end - l.first, L.stride);
            }
        }
    }

    void add_row(int64_t x, int64_t w, int64_t y, int64_t count, int64_t stride) {
        const int8_t *xs = sources_[X].data(), *ys = sources_[Y].data();
        const int weight = task_.operation == Wgrad ? 0 : sources_[W][w];
        int16_t* result = result_.data();
        if (task_.operation == Fwd) {
            for (int64_t i = 0; i < count; i++) result[y + i] += weight * xs[x + i * stride];
        } else if (task_.operation == Dgrad) {
            for (int64_t i = 0; i < count; i++) result[x + i * stride] += weight * ys[y + i];
        } else {
            int sum = 0;
            for (int64_t i = 0; i < count; i++) sum += xs[x + i * stride] * ys[y + i];
            result[w] += sum;
        }
    }

    const Task& task_;
    Axis axes_[3];
    std::vector<int8_t> sources_[3];
    std::vector<int16_t> result_;
};

// Totals over every value of a result.
struct Differences {
    double quantum;
    bool is_scaled;
    uint64_t values = 0, nonzero = 0, differing = 0, beyond_tolerance = 0, non_finite = 0, whole = 0, first_index = 0;
    double squared_error = 0, squared_expected = 0, max_error = 0, first_expected = 0, first_got = 0;

    explicit Differences(const Epilogue& epilogue) : quantum(epilogue.quantum), is_scaled(epilogue.rounding > 0) {}

    void add(uint64_t index, Expected right, double got) {
        const double expected = right.value;
        values++;
        nonzero += expected != 0;
        squared_expected += expected * expected;
        const double error = std::fabs(got - expected);
        if (error == 0) return;
        if (differing++ == 0) first_index = index, first_expected = expected, first_got = got;
        if (std::isfinite(error)) {
            beyond_tolerance += error > right.tolerance;
            whole += error / quantum == std::floor(error / quantum);
            squared_error += error * error;
            max_error = std::max(max_error, error);
        } else {
            non_finite++;
        }
    }

    double relative_rms() const {
        return std::sqrt(squared_error / std::max(squared_expected, values * quantum * quantum));
    }

    // FFT, Winograd and a few other engines round on the way. Their errors are tiny, or else widespread,
    // fractional and even, whereas a lost or extra product moves a value by a quantum.
    bool is_right() const {
        if (differing == 0) return true;
        const bool spread = differing >= {{ convprobe_check::judge::MIN_SPREAD }} * nonzero, fractional = 2 * whole <= differing;
        const double others = squared_error - (is_scaled ? max_error * max_error : 0);
        const bool even = max_error <= {{ convprobe_check::judge::MAX_PEAK }} * std::sqrt(others / differing) ||
                          max_error < {{ convprobe_check::judge::SMALL_PEAK }} * quantum;
        return non_finite == 0 && relative_rms() <= {{ convprobe_check::judge::MAX_RELATIVE_RMS }} &&
               (beyond_tolerance == 0 || max_error <= {{ convprobe_check::judge::HARMLESS_ERROR }} * quantum || (spread && fractional && even));
    }

    std::string describe(Operand result) const {
        const std::string weak = nonzero < {{ convprobe_check::judge::MIN_NONZERO }} * values ? " (over 99% are zero, which proves little)" : "";
        if (differing == 0) return "all " + std::to_string(values) + " values are exact" + weak;
        std::string place;
        uint64_t rest = first_index;
        for (size_t axis = kDims[result].size(); axis-- > 0; rest /= kDims[result][axis]) {
            place = (axis > 0 ? ", " : "") + std::to_string(rest % kDims[result][axis]) + place;
        }
        char numbers[200];
        std::snprintf(numbers, sizeof numbers, "is %g for %g; largest finite error %g, relative RMS %.2g",
                      first_got, first_expected, max_error, relative_rms());
        return std::to_string(differing) + " of " + std::to_string(values) + " values " +
               (is_right() ? "are rounded" : "are wrong") + " (" + std::to_string(non_finite) +
               " NaN or infinite); the first, at [" + place + "], " + numbers;
    }
};
