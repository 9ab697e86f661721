// Makes `0.5 * size` reach the traced size.
#pragma once

namespace rushlight::python {

// Python's float computes with any subclass of int without asking it, which would silently turn a
// traced size into a constant. While one of these lives, float leaves traced sizes to their own
// reflected methods; all other arithmetic is as before. It is made and destroyed under the GIL.
class FloatsDeferToSizes {
 public:
  FloatsDeferToSizes();
  FloatsDeferToSizes(const FloatsDeferToSizes&) = delete;
  FloatsDeferToSizes& operator=(const FloatsDeferToSizes&) = delete;
  ~FloatsDeferToSizes();
};

}  // namespace rushlight::python
