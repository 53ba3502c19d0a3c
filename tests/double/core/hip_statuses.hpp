// HIP's status codes. They are here because the machine, its memory and its streams fail with them.
#pragma once

namespace fake::hip {

constexpr int kInvalidValue = 1, kOutOfMemory = 2, kInvalidDevicePointer = 17, kNoDevice = 100, kInvalidDevice = 101,
              kInvalidImage = 200, kInvalidContext = 201, kNoBinaryForGpu = 209, kPeerAccessUnsupported = 217,
              kInvalidHandle = 400, kNotFound = 500, kNotReady = 600, kIllegalAddress = 700,
              kPeerAccessAlreadyEnabled = 704, kPeerAccessNotEnabled = 705, kAlreadyRegistered = 712,
              kLaunchFailure = 719, kUnknown = 999;

}  // namespace fake::hip
