#include "hipblaslt/descriptors.hpp"

#include <cstring>

#include "hipblaslt/api.hpp"

namespace fake::blaslt {
namespace {

constexpr int kVersion = 100202;

struct Value {
    const void* data;
    size_t bytes;

    template <class T>
    void store(T& field) const {
        require(data && bytes == sizeof field, "the attribute's value has the wrong size");
        memcpy(&field, data, sizeof field);
    }
};

[[noreturn]] void unknown_attribute(int attribute) {
    reject(Misuse::Value, "attribute " + std::to_string(attribute) + " is unknown to the double");
}

void set(Layout& layout, int attribute, Value value) {
    switch (attribute) {
        case 0: return value.store(layout.batches);
        case 1: return value.store(layout.batch_stride);
        default: unknown_attribute(attribute);
    }
}

void set(Description& description, int attribute, Value value) {
    switch (attribute) {
        case 0: return value.store(description.operation_a);
        case 1: return value.store(description.operation_b);
        case 2: return value.store(description.epilogue);
        case 3: return value.store(description.bias);
        case 4: return value.store(description.bias_type);
        default: unknown_attribute(attribute);
    }
}

void set(Preference& preference, int attribute, Value value) {
    if (attribute != 1) unknown_attribute(attribute);
    value.store(preference.workspace_bytes);
}

template <class T>
int creating_call(const char* name, Handle* handle, const std::function<void(T&)>& fill) {
    return plain_call(name, kStatuses, [&] {
        const auto object = std::make_shared<T>();
        fill(*object);
        out(handle) = publish(object);
    });
}

template <class T>
int setting_call(const char* name, Handle handle, int attribute, Value value) {
    return plain_call(name, kStatuses, [&] { set(*find<T>(handle), attribute, value); });
}

template <class T>
int destroying_call(const char* name, Handle handle) {
    return plain_call(name, kStatuses, [&] { destroy<T>(handle); });
}

}  // namespace

extern "C" {

int hipblasLtCreate(Handle* handle) {
    return creating_call<Library>(__func__, handle, [](Library& library) { library.card = current_card(); });
}

int hipblasLtGetVersion(Handle handle, int* version) {
    return plain_call(__func__, kStatuses, [&] {
        find<Library>(handle);
        out(version) = kVersion;
    });
}

int hipblasLtMatrixLayoutCreate(Handle* handle, int type, uint64_t rows, uint64_t columns, int64_t leading) {
    return creating_call<Layout>(__func__, handle, [&](Layout& layout) {
        layout.type = type;
        layout.rows = rows;
        layout.columns = columns;
        layout.leading = leading;
    });
}

int hipblasLtMatmulDescCreate(Handle* handle, int compute, int scale) {
    return creating_call<Description>(__func__, handle, [&](Description& description) {
        description.compute = compute;
        description.scale = scale;
    });
}

int hipblasLtMatmulPreferenceCreate(Handle* handle) {
    return creating_call<Preference>(__func__, handle, [](Preference&) {});
}

int hipblasLtMatrixLayoutSetAttribute(Handle layout, int attribute, const void* value, size_t bytes) {
    return setting_call<Layout>(__func__, layout, attribute, {value, bytes});
}

int hipblasLtMatmulDescSetAttribute(Handle description, int attribute, const void* value, size_t bytes) {
    return setting_call<Description>(__func__, description, attribute, {value, bytes});
}

int hipblasLtMatmulPreferenceSetAttribute(Handle preference, int attribute, const void* value, size_t bytes) {
    return setting_call<Preference>(__func__, preference, attribute, {value, bytes});
}

int hipblasLtDestroy(Handle handle) { return destroying_call<Library>(__func__, handle); }

int hipblasLtMatrixLayoutDestroy(Handle layout) { return destroying_call<Layout>(__func__, layout); }

int hipblasLtMatmulDescDestroy(Handle description) { return destroying_call<Description>(__func__, description); }

int hipblasLtMatmulPreferenceDestroy(Handle preference) { return destroying_call<Preference>(__func__, preference); }

}  // extern "C"
}  // namespace fake::blaslt
