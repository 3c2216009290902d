"""Identifies one stored image or probe by its gallery, role and id."""

from dataclasses import dataclass

from app.database.galleries import Gallery
from app.database.images import Condition, Role, is_visible_in
from app.database.tables import images
from app.errors import NotFoundError


@dataclass(frozen=True)
class ImageAddress:
    gallery: str
    role: Role
    id: int

    def build_condition(self, gallery: Gallery) -> Condition:
        return is_visible_in(gallery, self.role) & (images.c.id == self.id)

    def create_not_found_error(self) -> NotFoundError:
        noun = "image" if self.role == "gallery" else "probe"
        return NotFoundError(f"there is no {noun} {self.id} in the gallery {self.gallery!r}")
