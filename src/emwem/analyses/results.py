"""What was measured for the analyses. All of it is publishable, and the model file stores it."""

from emwem.coding.scale import Frozen


class Results(Frozen):
    pass
